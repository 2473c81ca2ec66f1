# SPDX-License-Identifier: MIT
"""`for message in channel`."""

from collections.abc import Iterator

from gpushare._core import Channel, Message


def messages(channel: Channel) -> Iterator[Message]:
    while True:
        try:
            message = channel.receive()
        except EOFError:
            return
        with message:
            yield message
