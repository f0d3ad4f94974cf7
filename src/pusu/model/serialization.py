"""The model file: safetensors with a format version and a checksum. docs/format.md describes it."""

import copyreg
import hashlib
import json
import mmap
import os
import re
from collections.abc import Buffer, Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xxhash
lazy import filelock

from pusu.errors import ModelError, PusuError
from pusu.features.base import State
from pusu.io.atomic import replace_atomically
from pusu.messages import CauseMessage, Message
from pusu.model.migrations import FORMAT_VERSION, migrate_state
from pusu.model.model import Model
from pusu.model.multilabel import MultiLabelModel
from pusu.model.state import export_model, import_model
from pusu.model.tensor_file import decode_tensors, encode_tensors

_CHECKSUM_PLACEHOLDER = "0" * 32
_MIN_MAPPED_BYTES = 1 << 24  # a smaller file is read into memory, so that nothing depends on it afterwards
_PREAMBLE = re.compile(rb'\{"__metadata__":\{"pusu":"(\d{1,9}):([0-9a-f]{32}|[0-9a-f]{64})"\}')
_REMEDY = Message("Restore it from a copy, or train it again.")
_DEFAULT_NAME = Message("the model")
_STRUCTURE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)


def serialize_model(model: Model) -> bytes:
    return b"".join(_serialize_segments(model))


def _serialize_segments(model: Model) -> list[bytes | memoryview]:
    """The file's contents, as views of the exported arrays."""
    log_loss = model.estimate.log_loss if model.estimate else 0.0
    if not np.isfinite([log_loss, *(model.stacking.parameters if model.stacking else ())]).all():
        raise ModelError(t"The model cannot be saved: its counts contradict each other.\n{_REMEDY}")
    settings, arrays = export_model(model)
    header = np.frombuffer(json.dumps(settings, allow_nan=False).encode(), np.uint8)
    head, buffers = encode_tensors(arrays | {"header": header}, {"pusu": f"{FORMAT_VERSION}:{_CHECKSUM_PLACEHOLDER}"})
    checksum = _compute_checksum(FORMAT_VERSION, [head, *buffers])
    return [head.replace(_CHECKSUM_PLACEHOLDER.encode(), checksum, 1), *buffers]


def _compute_checksum(version: int, segments: Iterable[Buffer]) -> bytes:
    checksum = hashlib.sha256() if version == 1 else xxhash.xxh3_128()
    for segment in segments:
        checksum.update(segment)
    return checksum.hexdigest().encode()


def deserialize_model(data: bytes | mmap.mmap, name: str = _DEFAULT_NAME) -> Model:
    preamble = _PREAMBLE.match(data, 8)
    if preamble is None:
        raise ModelError(t"{name} is not a pusu model, or its start is damaged.\nGive a file that pusu train wrote.")
    if (version := int(preamble[1])) > FORMAT_VERSION:
        raise ModelError(
            t"{name} is in model format {version}, which is newer than this pusu's ({FORMAT_VERSION}).\nUpgrade pusu."
        )
    segments = (data[: preamble.start(2)], b"0" * len(preamble[2]), memoryview(data)[preamble.end(2) :])
    if _compute_checksum(version, segments) != preamble[2]:
        raise ModelError(t"{name} is damaged or cut short: its checksum does not match.\n{_REMEDY}")
    try:
        arrays = decode_tensors(data)
        settings = json.loads(arrays.pop("header").tobytes())
        return import_model(migrate_state(State(settings, arrays), version))
    except PusuError as error:
        raise ModelError(t"{name} is damaged: {CauseMessage(error)}.\n{_REMEDY}") from None
    except _STRUCTURE_ERRORS as error:
        raise ModelError(t"{name} is damaged: it does not have the structure of a model.\n{_REMEDY}") from error


for _model_class in (Model, MultiLabelModel):
    copyreg.pickle(_model_class, lambda model: (deserialize_model, (serialize_model(model),)))


def save_model(model: Model, path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> None:
    """Waits for any update of the file in progress, which would otherwise overwrite this model when it ends."""
    with _lock_model_file(path):
        _write_model(model, path, inputs)


def _write_model(model: Model, path: str | os.PathLike[str], inputs: Iterable[Path] = ()) -> None:
    segments = _serialize_segments(model)
    with replace_atomically(path, inputs=inputs) as stream:
        stream.writelines(segments)


def load_model(path: str | os.PathLike[str], can_map: Callable[[int], bool] = lambda _: os.name == "posix") -> Model:
    """A large file is memory-mapped, copy-on-write, if `can_map` is true of its descriptor.

    Windows cannot replace a file that is mapped.
    """
    data: bytes | mmap.mmap
    try:
        with Path(path).expanduser().open("rb") as stream:
            if os.fstat(stream.fileno()).st_size >= _MIN_MAPPED_BYTES and can_map(stream.fileno()):
                data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_COPY)
            else:
                head = stream.read(256)
                data = head + stream.read() if _PREAMBLE.match(head, 8) else head
    except OSError as error:
        raise ModelError(
            t"cannot read the model {path}: {error.strerror}.\nGive a file that pusu train wrote."
        ) from None
    model = deserialize_model(data, str(path))
    if isinstance(data, mmap.mmap):
        data.madvise(mmap.MADV_DONTNEED)  # verification touched every page, and scoring needs only some
    if not model.class_counts.any() or not model.is_fitted:
        raise ModelError(t"{path} is damaged: it was never trained.\n{_REMEDY}")
    return model


@contextmanager
def update_model_file(path: str | os.PathLike[str]) -> Iterator[Model]:
    """Load the model under a file lock, and save it if the block raises no exception."""
    if not Path(path).expanduser().is_file():
        load_model(path)
    with _lock_model_file(path):
        model = load_model(path)
        yield model
        _write_model(model, path)


@contextmanager
def _lock_model_file(path: str | os.PathLike[str]) -> Iterator[None]:
    real_path = Path(os.path.realpath(Path(path).expanduser()))
    if not real_path.is_file():  # nothing can be updating it
        yield
        return
    lock = filelock.FileLock(real_path.with_name(f".{real_path.name}.lock"))
    try:
        lock.acquire()
    except OSError as error:
        raise ModelError(t"cannot lock {path}: {error.strerror}.\nMake its directory writable.") from None
    try:
        yield
    finally:
        lock.release()
