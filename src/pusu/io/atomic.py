"""Atomic file replacement."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pusu.errors import OptionError, PusuError


@contextmanager
def replace_atomically(path: str | os.PathLike[str], *, inputs: Iterable[Path] = ()) -> Iterator[BinaryIO]:
    """A stream whose bytes replace `path` only if the block exits without an exception.

    A device or a pipe cannot be replaced and is written directly. A reader that closes such a
    pipe raises BrokenPipeError, which is not a fault; any other OSError becomes a PusuError.
    """
    target = Path(path).expanduser()
    try:
        target_stat = target.stat() if target.exists() else None
        if target_stat and stat.S_ISDIR(target_stat.st_mode):
            raise OptionError(t"{path} is a directory.\nName a file to write.")
        if target_stat and stat.S_ISREG(target_stat.st_mode):
            _reject_input_path(target, target_stat, inputs)
        if target_stat and (descriptor := _find_standard_descriptor(target_stat)):
            # /dev/stdout may lead to a file that the shell opened, perhaps for appending.
            with os.fdopen(descriptor, "wb", closefd=False) as stream:
                yield stream
        elif target_stat and not stat.S_ISREG(target_stat.st_mode):
            with target.open("wb") as stream:
                yield stream
        elif target_stat and not os.access(target, os.W_OK):
            raise PusuError(t"cannot write {path}: it is read-only.\nChoose another name.")
        else:
            with _stage_replacement(Path(os.path.realpath(target)), target_stat) as staged:
                yield staged
    except BrokenPipeError:
        raise
    except FileNotFoundError as error:
        raise PusuError(
            t"cannot write {path}: there is no directory {target.parent}.\nCreate it, or choose another path."
        ) from error
    except OSError as error:
        raise PusuError(
            t"cannot write {path}: {error.strerror or error}.\n"
            t"Nothing was replaced. Fix the cause, or choose another path."
        ) from error


@contextmanager
def _stage_replacement(target: Path, target_stat: os.stat_result | None) -> Iterator[BinaryIO]:
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(6).hex()}.tmp")
    # Created with its final permissions, so a private file is never readable while it is written.
    mode = stat.S_IMODE(target_stat.st_mode) if target_stat else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target_stat:
            # Windows has no chown, and some file systems have no modes.
            with suppress(OSError, AttributeError):
                os.chown(temporary, -1, target_stat.st_gid)
                os.chown(temporary, target_stat.st_uid, -1)
            with suppress(OSError):
                temporary.chmod(mode)
        temporary.replace(target)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise


def _reject_input_path(target: Path, target_stat: os.stat_result, inputs: Iterable[Path]) -> None:
    sources: list[int | Path] = [0, *inputs]  # the shell may have opened standard input on the file
    for source in sources:
        with suppress(OSError):
            if os.path.samestat(target_stat, os.stat(source)):  # noqa: PTH116
                raise OptionError(
                    t"{target} is an input of this command, and writing there would destroy it.\n"
                    t"Choose another name for the output."
                )


def _find_standard_descriptor(target_stat: os.stat_result) -> int | None:
    for descriptor in (1, 2):
        with suppress(OSError):
            if target_stat.st_ino and os.path.samestat(target_stat, os.fstat(descriptor)):
                return descriptor
    return None
