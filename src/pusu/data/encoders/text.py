"""Text columns, stored as UTF-8 bytes in `FeatureBatch.texts`, and with an encoder also as embeddings in `arrays`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from pusu.data.batch import TOKEN_SEPARATOR, FeatureBatch, StringColumn
from pusu.data.binding import Binding
from pusu.data.cells import Cells
from pusu.data.embedding import TextEncoder
from pusu.data.encoders.base import ColumnSpec, Encoder, Settings
from pusu.data.encoders.vector import is_valid_width
from pusu.data.markup import decode_text, decode_texts
from pusu.data.parsers.text import read_text, read_texts
from pusu.data.profile import ColumnProfile
from pusu.data.raw_batch import RawBatch
from pusu.formatting import quote_value
from pusu.messages import Message, Parameter


class TextColumnEncoder(Encoder):
    """HTML and raw mail are decoded unless `is_plain` is set. `whole_files` means that each text was a file.

    `text_encoder` identifies the pretrained encoder, if any, and `vector_width` is the length of its embeddings.
    """

    description = "text"
    json_schema: ClassVar[dict[str, Any]] = {"type": ["string", "number", "boolean", "null"]}
    setting_names = ("is_plain", "whole_files", "text_encoder", "vector_width")

    def encode_columns(self, raw: RawBatch, binding: Binding, specs: list[ColumnSpec], out: FeatureBatch) -> None:
        for spec in specs:
            out.texts[spec.name] = raw.parse_column(binding.columns.get(spec.name), _read_column, spec, raw)
            if "text_encoder" in spec.settings:
                stored = None if raw.labels is None else raw.source.embeddings  # only labelled rows are read again
                out.arrays[spec.name] = _embed_column(out.texts[spec.name], spec.settings, stored)

    def encode_row(self, row: Mapping[str, Any], specs: list[ColumnSpec], out: FeatureBatch) -> None:
        for spec in specs:
            cell = row[spec.name]
            if "is_plain" in spec.settings:
                out.texts[spec.name] = read_text(cell)
            else:
                out.texts[spec.name] = (
                    read_text(decode_text(cell)) if type(cell) is str else decode_texts(read_text(cell))
                )
            if "text_encoder" in spec.settings:
                out.arrays[spec.name] = _embed_column(out.texts[spec.name], spec.settings, None)

    def infer_settings(self, column: ColumnProfile, variant: str | None) -> Settings:
        settings = {"is_plain": variant == "plain", "whole_files": column.batches[0].source.has_whole_files}
        return {name: True for name, is_set in settings.items() if is_set}

    def accepts_settings(self, settings: Settings) -> bool:
        encoder, width = settings.get("text_encoder"), settings.get("vector_width")
        has_encoder = TextEncoder.is_valid_json(encoder) and is_valid_width(width)
        return (
            has_encoder or settings.keys().isdisjoint(("text_encoder", "vector_width"))
        ) and super().accepts_settings(settings)

    def find_conflict(self, spec: ColumnSpec, other: ColumnSpec) -> str | None:
        first, second = spec.settings.get("text_encoder"), other.settings.get("text_encoder")
        is_same = TextEncoder.from_json(first).has_check(second["check"]) if first and second else first == second
        return None if is_same else Message("has different encoders")

    def get_variant(self, spec: ColumnSpec) -> str | None:
        return "plain" if "is_plain" in spec.settings else None


def _embed_column(column: StringColumn, settings: Settings, stored: dict[str, np.ndarray] | None) -> np.ndarray:
    texts = [text.replace(TOKEN_SEPARATOR, " ").strip() for text in column.list_texts()]
    return TextEncoder.from_json(settings["text_encoder"]).embed_texts(texts, settings["vector_width"], stored)


def _read_column(cells: Cells, spec: ColumnSpec, raw: RawBatch) -> StringColumn:
    texts = read_texts(cells)
    if "is_plain" in spec.settings or (decoded := decode_texts(texts)) is texts:
        return texts
    option = Parameter("kinds", {spec.name: "text:plain"})
    name = quote_value(spec.name)
    raw.source.notify(
        Message(t"HTML or mail in column {name} was decoded. A model trained with {option} keeps it as it is.")
    )
    return decoded
