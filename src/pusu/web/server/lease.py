"""A Linux file lease, which makes a memory-mapped model safe against a program that overwrites its file in place."""

import os
import signal
import sys
from contextlib import suppress
lazy import fcntl


class FileLease:
    """While the lease is held, opening the file for writing blocks. It ends when it and the memory map are closed."""

    def __init__(self) -> None:
        self._descriptor: int | None = None

    def acquire(self, descriptor: int) -> bool:
        """Fails on other systems, on another user's file, and on a file that is open for writing."""
        if sys.platform == "linux":
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # ignored by default, whereas SIGIO is fatal
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                self._descriptor = os.dup(descriptor)
        return self._descriptor is not None

    @property
    def has_waiting_writer(self) -> bool:
        return self._descriptor is not None and fcntl.fcntl(self._descriptor, fcntl.F_GETLEASE) != fcntl.F_RDLCK

    def __del__(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
