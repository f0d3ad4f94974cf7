"""A zip archive as a directory. Its members are streamed, never extracted to disk."""

import zipfile
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import IO, Any
from weakref import finalize

from pusu.data.limits import MAX_ARCHIVE_MEMBERS, MAX_EXPANSION_RATIO, MAX_UNCHECKED_ARCHIVE_BYTES
from pusu.errors import DataError
from pusu.io.readers.encoding import detect_encoding, resolve_codec
from pusu.io.readers.storage import DirectoryEntry, InputDirectory, InputFile, create_corruption_error
from pusu.messages import Message

_IS_ENCRYPTED, _HAS_UTF8_NAME = 0x1, 0x800
_OFFICE_MEMBERS = {"[Content_Types].xml", "xl/workbook.xml", "META-INF/manifest.xml", "mimetype"}


class _Archive:
    """Keeps the archive open, since reading its index for each member would take quadratic time."""

    def __init__(self, file: InputFile) -> None:
        self.file = file

    def __reduce__(self) -> tuple[Any, ...]:
        return _Archive, (self.file,)

    @cached_property
    def zip_file(self) -> zipfile.ZipFile:
        stack = ExitStack()
        finalize(self, stack.close)
        stream, _ = stack.enter_context(self.file.open())
        try:
            return zipfile.ZipFile(stream)
        except (zipfile.BadZipFile, OSError, EOFError, ValueError, NotImplementedError, OverflowError) as error:
            raise create_corruption_error(self.file.name, error) from error


@dataclass
class ArchiveMember(InputFile):
    """`location` is that of the archive."""

    archive: _Archive = field(kw_only=True)
    index: int = field(kw_only=True)

    def _open_raw(self) -> IO[bytes]:
        zip_file = self.archive.zip_file
        try:
            return zip_file.open(zip_file.infolist()[self.index])
        except (ValueError, OverflowError) as error:
            raise create_corruption_error(self.name, error) from error


def open_archive(file: InputFile, encoding: str | None) -> InputDirectory | None:
    """The members of `file`, or None if it is not a zip archive or is a workbook."""
    if file.read_head(4) not in (b"PK\3\4", b"PK\5\6") or file.suffix in (".xlsx", ".xlsm", ".xlsb", ".ods"):
        return None
    if isinstance(file, ArchiveMember):
        raise DataError(t"{file.name} is an archive inside an archive.\nUnpack the outer one first.")
    archive = _Archive(file)
    members = archive.zip_file.infolist()
    if not _OFFICE_MEMBERS.isdisjoint(member.filename for member in members):
        return None
    _check_limits(file, members)
    entries = []
    for index, (member, name) in enumerate(zip(members, _decode_names(members, file.name, encoding), strict=True)):
        if parts := () if name.endswith("/") else PurePosixPath(name.replace("\\", "/").lstrip("/")).parts:
            member_name = "/".join([file.name, *parts])
            member_file = ArchiveMember(
                member_name, file.location, member.file_size, "zip", archive=archive, index=index
            )
            entries.append(DirectoryEntry(parts, member_file))
    return InputDirectory(file.name, sorted(entries, key=lambda entry: entry.parts), is_archive=True)


def _check_limits(file: InputFile, members: list[zipfile.ZipInfo]) -> None:
    """zipfile stops reading a member at its declared size, so the declared sizes are upper bounds."""
    total_bytes = sum(member.file_size for member in members)
    if len(members) > MAX_ARCHIVE_MEMBERS:
        cause = Message(t"has more than {MAX_ARCHIVE_MEMBERS:,} files, which is the limit")
    elif total_bytes > max(MAX_UNCHECKED_ARCHIVE_BYTES, MAX_EXPANSION_RATIO * file.size):
        cause = Message(
            t"unpacks to {total_bytes >> 20:,} MB, more than {MAX_EXPANSION_RATIO} times its size, which is the limit"
        )
    elif any(member.flag_bits & _IS_ENCRYPTED for member in members):
        cause = Message("is locked with a password")
    else:
        return
    raise DataError(t"{file.name} {cause}.\nUnpack it first.")


def _decode_names(members: list[zipfile.ZipInfo], archive_name: str, encoding: str | None) -> list[str]:
    """zipfile reads an unflagged name as CP437, but archivers write UTF-8 or the system's code page."""
    raw_names = {
        index: member.filename.encode("cp437")
        for index, member in enumerate(members)
        if not (member.flag_bits & _HAS_UTF8_NAME or member.filename.isascii())
        and member.filename == member.orig_filename  # otherwise a Unicode Path extra field has supplied the name
    }
    sample = b"\n".join(raw_names.values())
    codec = "utf-8"
    if sample.decode(errors="ignore").encode() != sample:
        codec = (
            resolve_codec(encoding) if encoding else detect_encoding(sample, Message(t"A name in {archive_name}")).codec
        )
    return [
        raw_names[index].decode(codec, "replace") if index in raw_names else member.filename
        for index, member in enumerate(members)
    ]
