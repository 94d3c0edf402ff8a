"""`torch-align` as a process of its own, which may be set up as a library's caller may not."""

import atexit
import ctypes
import os
import platform
import sys
from contextlib import suppress
from typing import NoReturn

from torch_align.cli import main

# For glibc's mallopt: M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, in bytes. By default it
# gives each large picture's memory back, and takes a fifth of the time to fetch it again.
_KEEP_MEMORY = {-1: 2**28, -2: 2**26, -3: 2**25}


def run() -> NoReturn:
    is_predict = sys.argv[1:2] == ["predict"]
    if is_predict and platform.libc_ver()[0] == "glibc":
        for setting in _KEEP_MEMORY.items():
            ctypes.CDLL(None).mallopt(*setting)
    status = main()
    # Taking PyTorch apart costs a fifth of a second. Users' modules may have files to close.
    if is_predict and not any(word.startswith("--import") for word in sys.argv):
        atexit._run_exitfuncs()
        with suppress(OSError):  # The usual exit then reports it.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)
    sys.exit(status)
