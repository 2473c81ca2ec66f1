# SPDX-License-Identifier: MIT
"""What a process finishes before it exits."""

import atexit
import sys

from gpushare._core import _flush


def flush_at_exit() -> None:
    """Import nothing: this may interrupt the main thread in the middle of an import."""
    finalize = getattr(sys.modules.get("multiprocessing.util"), "Finalize", None)
    if finalize:
        # Unlike atexit, this also runs in multiprocessing's children.
        finalize(None, _flush, exitpriority=0)
    else:
        atexit.register(_flush)
