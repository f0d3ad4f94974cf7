"""Byte streams from a path, a URL or standard input, with decompression."""

import bz2
import glob
import gzip
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression.zstd import ZstdError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

import pyarrow as pa

from pusu.errors import DataError, MissingExtraError, PusuError
from pusu.messages import Message

_BLOCK_BYTES = 2**16
DELTA_LOG = "_delta_log"
_TABLE_LOGS = (DELTA_LOG, ".hoodie")
_METADATA_PREFIXES = (".", "~$", "_committed_", "_started_")
_METADATA_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__"}
_METADATA_NAMES |= {"_success", "_metadata", "_common_metadata", "_temporary", "_spark_metadata", DELTA_LOG}
_COMPRESSION_SUFFIXES = {".gz", ".gzip", ".bz2", ".xz", ".zst", ".zip"}
_DECOMPRESSORS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9]1AY&SY", bz2.open),
    "xz": (rb"\xfd7zXZ\0", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd", lambda raw: pa.CompressedInputStream(raw, "zstd")),
}
_COMPRESSION_MAGIC = re.compile(b"|".join(magic for magic, _ in _DECOMPRESSORS.values()))


@dataclass
class InputFile:
    """One file, which can be opened any number of times."""

    name: str
    location: Path | str
    """An absolute path, or a URL."""
    size: int
    compression: str | None = None

    @property
    def paths(self) -> list[Path]:
        return [self.location] if isinstance(self.location, Path) else []

    @property
    def suffix(self) -> str:
        """The extension in lower case, without any compression suffix."""
        name = PurePath(self.name.lower())
        return PurePath(name.stem).suffix if name.suffix in _COMPRESSION_SUFFIXES else name.suffix

    @contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
        """The decompressed stream, and a function that returns the fraction read."""
        with translate_io_errors(self.name), ExitStack() as stack:
            stream = raw = stack.enter_context(self._open_raw())
            head = raw.read(10)
            raw.seek(0)
            for compression, (magic, decompress) in _DECOMPRESSORS.items():
                if re.match(magic, head):
                    self.compression, stream = compression, stack.enter_context(decompress(raw))
            yield stream, lambda: min(1.0, raw.tell() / max(1, self.size))

    def read_head(self, size: int) -> bytes:
        with self.open() as (stream, _):
            return stream.read(size)

    def read_bytes(self, limit: int) -> bytes:
        """Up to `limit` decompressed bytes. It is faster than `read_head` for a small file."""
        if self.size < limit:
            with translate_io_errors(self.name), self._open_raw() as raw:
                data = raw.read(self.size + 1)
            if len(data) <= self.size and not _COMPRESSION_MAGIC.match(data):
                return data
        with self.open() as (stream, _):
            blocks = iter(partial(stream.read, _BLOCK_BYTES), b"")
            return b"".join(islice(blocks, limit // _BLOCK_BYTES + 1))[:limit]

    @property
    def seekable_path(self) -> Path | None:
        """The path, if the content is a local file that is not compressed. It is valid after `open`."""
        return self.location if isinstance(self.location, Path) and not self.compression else None

    def _open_raw(self) -> Any:
        if isinstance(self.location, Path):
            return self.location.open("rb")
        return _import_fsspec().open(self.location, "rb", expand=False)


class DirectoryEntry(NamedTuple):
    parts: tuple[str, ...]  # the path within the directory
    file: InputFile


@dataclass
class InputDirectory:
    """A local directory, a prefix of a remote file system, or an archive."""

    name: str
    entries: list[DirectoryEntry]
    """Every file at any depth, sorted by path."""
    is_archive: bool = False

    @cached_property
    def base_name(self) -> str:
        return Path(self.name).resolve().stem if self.is_archive else Path(self.name).resolve().name


@contextmanager
def translate_io_errors(name: str) -> Iterator[None]:
    """Convert I/O and decompression errors to a DataError that names the file."""
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError, ZstdError, zipfile.BadZipFile, NotImplementedError) as error:
        if reason := getattr(error, "strerror", None):
            raise DataError(t"cannot read {name}: {reason}.\nCheck the name and its permissions.") from error
        raise create_corruption_error(name, error) from error


def create_corruption_error(name: str, error: BaseException) -> DataError:
    reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
    if error.args and isinstance(error.args[0], Message):
        reason = error.args[0]
    return DataError(t"{name} is damaged or cut short ({reason}).\nExport or download it again.")


def is_metadata_file(name: str) -> bool:
    """Hidden files, Office lock files, and the metadata files of file managers and Spark."""
    return name.startswith(_METADATA_PREFIXES) or name.lower() in _METADATA_NAMES


def open_local_file(path: Path) -> InputFile:
    with translate_io_errors(str(path)):
        if path.is_file():
            return InputFile(str(path), path.absolute(), path.stat().st_size)
        with path.open("rb") as pipe:
            return _spool_stream(str(path), pipe)


def _walk_directory(directory: Path, parts: tuple[str, ...], ancestors: tuple[Path, ...]) -> Iterator[DirectoryEntry]:
    """Symbolic links are followed, except in a cycle."""
    with translate_io_errors(str(directory)):
        real_path, absolute_path = directory.resolve(), directory.absolute()
        entries = [] if real_path in ancestors else sorted(os.scandir(directory), key=lambda entry: entry.name)
    for entry in entries:
        if is_metadata_file(entry.name) and entry.name not in _TABLE_LOGS:
            continue
        with translate_io_errors(name := entry.path.removeprefix("./")):
            if entry.is_dir():
                yield from _walk_directory(directory / entry.name, (*parts, entry.name), (*ancestors, real_path))
            elif entry.is_file() or entry.is_symlink():
                file = InputFile(name, absolute_path / entry.name, entry.stat().st_size)
                yield DirectoryEntry((*parts, entry.name), file)


def resolve_argument(argument: str | os.PathLike[str]) -> list[InputFile | InputDirectory]:
    """The files and directories that `argument` matches."""
    name = os.fspath(argument)
    if name == "-":
        if sys.stdin is None:
            raise DataError("standard input is closed.\nName a file instead.")
        return [_spool_stream(Message("standard input"), sys.stdin.buffer)]
    if re.match(r"[A-Za-z][\w+.:-]+://", name):
        return _resolve_url(name)
    with translate_io_errors(name):
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (it leaves "~$a.xlsx" alone)
        if name and path.exists():
            matches = [path]
        else:
            # An existing parent directory is literal, even with glob characters in its name.
            root = next((parent for parent in path.parents if parent.is_dir()), Path())
            listing = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True) if name else []  # noqa: PTH207
            matches = [root / match for match in sorted(listing) if not _has_metadata_part(match, name)]
            if "**" in name:
                matches = [match for match in matches if not match.is_dir()]
    if not matches:
        cause = Message(t"no file matches {name}") if "*" in name else Message(t"there is no file or directory {name}")
        raise DataError(t"{cause}.\nCheck the name, and the working directory.")
    return [
        InputDirectory(str(match), list(_walk_directory(match, (), ()))) if match.is_dir() else open_local_file(match)
        for match in matches
    ]


def _has_metadata_part(path: str, pattern: str) -> bool:
    """Whether a wildcard of `pattern` matched a metadata file or directory in `path`."""
    return any(is_metadata_file(part) and part not in PurePath(pattern).parts for part in PurePath(path).parts)


def _spool_stream(name: str, pipe: IO[bytes]) -> InputFile:
    """A pipe can be read once, and training reads twice, so it is copied to a private file."""
    try:
        descriptor, location = tempfile.mkstemp(prefix="pusu-")
        path = Path(location)
        # Linux can open an unlinked file by its descriptor, so not even a killed process leaves the copy behind.
        if (descriptor_path := Path(f"/proc/{os.getpid()}/fd/{descriptor}")).exists():
            path.unlink()
        file = InputFile(name, path if path.exists() else descriptor_path, 0)
        weakref.finalize(file, _remove_spool, descriptor, path, os.getpid())
        with os.fdopen(descriptor, "wb", closefd=False) as spool:
            shutil.copyfileobj(pipe, spool)
            file.size = spool.tell()
    except OSError as error:
        raise PusuError(
            t"cannot copy {name} to a temporary file: {error.strerror}.\n"
            t"Set TMPDIR to a directory with more free space."
        ) from error
    return file


def _remove_spool(descriptor: int, path: Path, owner_pid: int) -> None:
    os.close(descriptor)
    if os.getpid() == owner_pid:
        path.unlink(missing_ok=True)


def _import_fsspec() -> Any:
    try:
        import fsspec
    except ImportError:
        raise MissingExtraError("Reading from a URL", "cluster") from None
    return fsspec


def _resolve_url(url: str) -> list[InputFile | InputDirectory]:
    fsspec = _import_fsspec()
    try:
        file_system, path = fsspec.url_to_fs(url)
        if url.startswith(("http:", "https:")):  # "?" starts a query here, and servers need not seek
            with file_system.open(path, "rb", block_size=0) as download:
                return [_spool_stream(url.partition("?")[0], download)]
        listing = (file_system.glob if "*" in path else file_system.find)(path, detail=True)
    except PusuError:
        raise
    except Exception as error:  # each file system has its own exception types
        raise DataError(
            t"cannot read {_remove_credentials(url)}: {error!r}.\nCheck the address and your access to it."
        ) from error
    # Keep the URL's host and credentials, which the file system's paths omit.
    literal_path = path.partition("*")[0].rstrip("/")
    prefix = url[: url.rindex(literal_path)] if literal_path and literal_path in url else None
    entries = []
    for name, details in sorted(listing.items()):
        if details["type"] == "file" and not ("*" in path and _has_metadata_part(name, path)):
            location = prefix + name if prefix else file_system.unstrip_protocol(name)
            file = InputFile(_remove_credentials(location), location, details["size"])
            parts = tuple(filter(None, name.removeprefix(literal_path).split("/")))
            entries.append(DirectoryEntry(parts, file))
    if not entries:
        raise DataError(t"no file matches {_remove_credentials(url)}.\nCheck the address and your access to it.")
    if "*" in path or not entries[0].parts:
        return [entry.file for entry in entries]
    return [InputDirectory(_remove_credentials(url), entries)]


def _remove_credentials(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url)
