"""The disk cache of compiled kernels: one content-addressed file per kernel, which any number of processes can share.

Numba's own cache misses edits to callees and imported constants, and crashes on a corrupt file. It has no public
extension point, so this module uses private APIs, and pyproject.toml caps Numba's version.
"""

import hashlib
import logging
import os
import pickle
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, registry, runtime, serialize
from numba.misc.appdirs import user_cache_dir

from pusu.native.fingerprint import compute_fingerprint

_CODEGEN_SETTINGS = ("BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE")
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def compute_cache_key(kernel: object) -> str:
    """A hash of everything that determines the machine code of `kernel`."""
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    cpu = registry.cpu_target.target_context.codegen().magic_tuple()
    settings = [repr(getattr(numba.config, name)) for name in _CODEGEN_SETTINGS]
    return compute_fingerprint((kernel, versions, cpu, settings))


class KernelCache(caching.NullCache):
    """A file holds a SHA-256 checksum, then the pickled compile result. An unreadable or corrupt file is a miss."""

    def __init__(self, kernel_name: str, key: str, log: logging.Logger) -> None:
        self._kernel_name, self.key, self._log = kernel_name, key, log
        self._paths = [directory / f"{kernel_name}-{key}.kernel" for directory in list_cache_directories()]

    def has_file(self) -> bool:
        return any(map(os.path.exists, self._paths))

    def load_overload(self, signature: Any, context: Any) -> Any:
        for path in self._paths:
            try:
                content = path.read_bytes()
            except OSError:
                continue
            payload = content[_CHECKSUM_SIZE:]
            if content[:_CHECKSUM_SIZE] == hashlib.sha256(payload).digest():
                # Skipping context.refresh() avoids importing Numba's whole compiler, a third of a short command's time.
                runtime.rtsys.initialize(context)
                return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        self._log.info("compiling %s", self._kernel_name)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        """Write to the first directory that accepts the file. If none does, the next process compiles again."""
        if result.library.has_dynamic_globals:  # the machine code embeds addresses of this process
            return
        payload = serialize.dumps(result._reduce())
        for path in self._paths:
            temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary_path.write_bytes(hashlib.sha256(payload).digest() + payload)
                temporary_path.replace(path)
                return
            except OSError:
                with suppress(OSError):
                    temporary_path.unlink()


def list_cache_directories() -> list[Path]:
    if numba.config.CACHE_DIR:
        return [Path(numba.config.CACHE_DIR, "pusu")]
    return [Path(__file__).with_name("__pycache__"), Path(user_cache_dir("numba", appauthor=False), "pusu")]
