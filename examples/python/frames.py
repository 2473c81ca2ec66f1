# SPDX-License-Identifier: MIT
"""A camera process streams 1080p frames to its parent, with no copy. Needs no other package."""

import multiprocessing

import gpushare

FRAME_SIZE = 1920 * 1080 * 3
FRAMES = 100


def camera(frames: gpushare.Channel) -> None:
    for number in range(FRAMES):
        with frames.loan() as slot:
            slot[:] = bytes([number]) * FRAME_SIZE
    frames.end()


def main() -> None:
    frames = gpushare.Pool().channel(None, slots=4, slot_size=FRAME_SIZE)
    process = multiprocessing.get_context("spawn").Process(target=camera, args=(frames,))
    process.start()
    intact = sum(frame[0] == frame[-1] == frame.sequence for frame in frames)
    process.join()
    print(f"{intact} of {FRAMES} frames arrived intact")


if __name__ == "__main__":
    main()
