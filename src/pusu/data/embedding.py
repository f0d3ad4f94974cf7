"""Pretrained text encoders, through sentence-transformers. Only a model that has an encoder imports it."""

import importlib.util
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

lazy import numpy as np
lazy from huggingface_hub import snapshot_download
lazy from sentence_transformers import SentenceTransformer
lazy from tqdm import tqdm
lazy from transformers.utils import logging as transformers_logging

from pusu.errors import MissingExtraError, ModelError, OptionError
from pusu.formatting import quote_value

progress_callbacks: list[Callable[[int, int], None]] = []
"""The last is called with the embedded and the total texts of a batch. Without one, a terminal gets a tqdm bar."""

_CHUNK_TEXTS = 256  # between progress reports
_MAX_CACHE_BYTES = 2**29
_FILE_PATTERNS = ["*.json", "*.txt", "*.model", "*.safetensors"]  # no code and no pickles
_CHECK_TEXTS = ["The card was charged twice, so please refund $25.", "无法登录我的账户。"]
_CHECK_LENGTH = 8  # coordinates of each embedding
_CHECK_TOLERANCE = 0.01  # relative; devices and library versions round differently
_LOCK = threading.Lock()  # PyTorch has its own threads, and tokenizers are not thread-safe


@dataclass(frozen=True)
class TextEncoder:
    """The identity of an encoder, as a model file stores it."""

    name: str  # a hub repository, or an absolute directory
    revision: str | None  # the repository's commit
    check: tuple[float, ...]  # the first coordinates of the embeddings of _CHECK_TEXTS

    @classmethod
    def resolve(cls, name: str) -> tuple[Self, int]:
        """The encoder that the `encoder` parameter names, and the length of its embeddings."""
        if (path := Path(name).expanduser()).is_dir() or path.is_absolute():
            name = str(path.resolve())
        elif "/" not in name:
            name = f"sentence-transformers/{name}"
        try:
            directory = _locate_files(name, None)
            embeddings = _load_directory(directory)[1]
        except ModelError as error:
            raise OptionError(error.args[0]) from error
        revision = None if Path(name).is_absolute() else directory.name
        return cls(name, revision, _select_check(embeddings)), embeddings.shape[1]

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision, "check": list(self.check)}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(document["name"], document["revision"], tuple(document["check"]))

    @staticmethod
    def is_valid_json(document: Any) -> bool:
        match document:
            case {"name": str(), "revision": str() | None, "check": list(check)}:
                return all(type(value) is float for value in check)
        return False

    def has_check(self, check: Sequence[float]) -> bool:
        if len(check) != len(self.check):
            return False
        return bool(np.linalg.norm(np.subtract(check, self.check)) <= _CHECK_TOLERANCE * np.linalg.norm(check))

    def embed_texts(self, texts: Sequence[str], width: int, stored: dict[str, np.ndarray] | None) -> np.ndarray:
        """Rows × `width`, as float32, with NaN for an empty text. `stored` caches embeddings, up to a limit."""
        embeddings = np.full((len(texts), width), np.nan, np.float32)
        with _LOCK:
            model, known = _load_encoder(self, width), stored or {}
            # Batches of similar lengths need less padding.
            new_texts = sorted(
                dict.fromkeys(text for text in texts if text and text not in known), key=len, reverse=True
            )
            computed = dict(zip(new_texts, _embed_in_chunks(model, new_texts), strict=True))
            for row, text in enumerate(texts):
                if text:
                    embeddings[row] = computed[text] if text in computed else known[text]
            if stored is not None and (len(stored) + len(computed)) * 4 * width <= _MAX_CACHE_BYTES:
                stored.update(computed)
        return embeddings


def _embed_in_chunks(model: Any, texts: list[str]) -> list[np.ndarray]:
    starts, embeddings = range(0, len(texts), _CHUNK_TEXTS), []
    shows_bar = len(starts) > 1 and not progress_callbacks and sys.stderr is not None and sys.stderr.isatty()
    for start in tqdm(starts, "Embedding", unit_scale=_CHUNK_TEXTS, leave=False) if shows_bar else starts:
        embeddings.extend(model.encode(texts[start : start + _CHUNK_TEXTS], show_progress_bar=False))
        if progress_callbacks:
            progress_callbacks[-1](len(embeddings), len(texts))
    return embeddings


def _select_check(embeddings: np.ndarray) -> tuple[float, ...]:
    return tuple(round(value, 5) for value in embeddings[:, :_CHECK_LENGTH].ravel().tolist())


@cache
def _load_encoder(encoder: TextEncoder, width: int) -> Any:
    model, embeddings = _load_directory(_locate_files(encoder.name, encoder.revision))
    if embeddings.shape[1] != width or not encoder.has_check(_select_check(embeddings)):
        raise ModelError(
            t"The encoder {quote_value(encoder.name)} has changed: its embeddings differ from those in training.\n"
            t"Restore its files, or train the model again."
        )
    return model


def _locate_files(name: str, revision: str | None) -> Path:
    if importlib.util.find_spec("sentence_transformers") is None:
        raise MissingExtraError("A text encoder", "encoder")
    if Path(name).is_absolute():
        if not Path(name).is_dir():
            raise ModelError(t"The encoder's directory {name} does not exist.\nPut the encoder's files there.")
        return Path(name)
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=_FILE_PATTERNS, ignore_patterns="onnx/*"))
    except Exception as error:  # from the hub's client, its HTTP library or the file system
        raise ModelError(
            t"The encoder {quote_value(name)} is not a directory, and cannot be downloaded: {_summarize_error(error)}\n"
            t"Check its name and the network connection."
        ) from error


def _load_directory(directory: Path) -> tuple[Any, np.ndarray]:
    """The sentence-transformers model, and its embeddings of _CHECK_TEXTS."""
    weight_files = sorted(path for path in directory.rglob("*") if path.suffix in (".bin", ".safetensors"))
    if any(
        not any(path.parent.glob("*.safetensors")) for path in weight_files if path.stem.startswith("pytorch_model")
    ):
        raise ModelError(t"The encoder in {directory} has pickled weights.\nSave it with safetensors.")
    return _load_model(directory, tuple(path.stat().st_mtime_ns for path in weight_files))


@cache
def _load_model(directory: Path, modification_times: tuple[int, ...]) -> tuple[Any, np.ndarray]:
    transformers_logging.disable_progress_bar()
    try:
        model = SentenceTransformer(
            str(directory), trust_remote_code=False, local_files_only=True, model_kwargs={"use_safetensors": True}
        )
        return model, model.encode(_CHECK_TEXTS, show_progress_bar=False)
    except Exception as error:  # its loaders raise many types
        raise ModelError(
            t"The encoder in {directory} cannot be loaded: {_summarize_error(error)}\n"
            t"Give a sentence-transformers model that has safetensors weights and needs no code of its own."
        ) from error


def _summarize_error(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
