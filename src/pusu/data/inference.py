"""Creating a schema from a sample and the kinds that the user requested."""

from collections.abc import Mapping

from pusu.data.column_index import ColumnIndex
from pusu.data.encoders.base import Settings
from pusu.data.encoders.registry import IGNORE_KIND, KIND_CHOICES, MATRIX_KIND, get_encoder
from pusu.data.kind_rules import ALL_MISSING, IDENTIFIER, ROW_NUMBER, KindDetector
from pusu.data.profile import ColumnProfile
from pusu.data.sampling import Sample
from pusu.data.schema import Schema
from pusu.errors import DataError, OptionError
from pusu.formatting import quote_value
from pusu.messages import Message, Parameter, join_messages

_IGNORE_REASONS = {ROW_NUMBER: ROW_NUMBER, IDENTIFIER: IDENTIFIER, ALL_MISSING: ALL_MISSING, IGNORE_KIND: "as asked"}
"""The results of inference that ignore a column, and the reason that the schema stores for each."""
_REASON_MESSAGES: dict[str, str] = {
    str(each): each for each in (Message("row number"), Message("all blank"), Message("as asked"))
}


def infer_schema(sample: Sample, kinds: Mapping[str, str] | None = None, *, default: str | None = None) -> Schema:
    """`kinds` overrides inference for the columns that it names, and `default` for all other columns."""
    source = sample.source
    index = source.column_index
    if kinds is not None and not isinstance(kinds, Mapping):
        raise OptionError('kinds maps column names to kinds, such as {"zip": "category"}.')
    if kinds == {MATRIX_KIND: MATRIX_KIND}:
        kinds, default = None, MATRIX_KIND
    expects_table = default not in (None, MATRIX_KIND)
    if index.form == "sparse" and not expects_table:
        if kinds:
            raise OptionError("A sparse matrix holds counts, so kinds cannot be set for it.")
        return Schema.for_count_matrix(index.width, list(index.names) if index.has_names else None, source.target)
    if index.field_count and (expects_table or any(str(name).isdigit() for name in kinds or ())):
        sample, index = sample.unpack_lists(), ColumnIndex(index.field_count, "array")
    names = list(index.names) if index.form == "sparse" else sample.columns
    if not names:
        raise DataError(t"{source.name} has no column but the target.\nGive columns to predict it from.")
    requested_kinds = _resolve_requested_kinds(kinds or {}, index, names, source.name)
    if index.form == "texts":
        if expects_table:
            raise DataError("X is a flat list of strings.\nReshape your data into a list for each row.")
        default = "text"
    elif default == MATRIX_KIND:
        if requested_kinds:
            raise OptionError("Every column of a count matrix holds counts, so kinds cannot be set for it.")
        return Schema.for_count_matrix(len(names), names if index.form == "named" else None, source.target)
    elif default is None and index.form == "array" and sample.batches[0].matrix is not None:
        default = "number"

    batches = sample.batches
    columns = {name: ColumnProfile(name, batches, default is not None) for name in names}
    detector = KindDetector(sample, list(columns.values()))
    choices = {name: requested_kinds.get(name) or default or detector.detect_kind(columns[name]) for name in names}
    if all(choice in _IGNORE_REASONS for choice in choices.values()):
        choices = {name: detector.select_fallback_kind(columns[name], choice) for name, choice in choices.items()}
    return _create_schema(choices, columns, source.name, source.target)


def _resolve_requested_kinds(
    kinds: Mapping[str, str], index: ColumnIndex, feature_names: list[str], source_name: str
) -> dict[str, str]:
    """Validate `kinds`, and key it by the input's exact column names."""
    requested_kinds = {}
    for name, kind in kinds.items():
        if kind not in KIND_CHOICES:
            raise OptionError(
                t"{quote_value(kind)} is not a kind, for column {quote_value(name)}.\n"
                t"Choose from {', '.join(KIND_CHOICES)}."
            )
        column = index.find_column(str(name))
        if column is None:
            purpose = Message("to ignore" if kind == IGNORE_KIND else "to give a kind")
            raise OptionError(
                t"{source_name} has no column {quote_value(name)} {purpose}.\n{index.suggest_columns(str(name))}"
            )
        if column not in feature_names:
            raise OptionError(t"Column {quote_value(name)} is the target or the weight, so it has no kind.")
        requested_kinds[column] = kind
    return requested_kinds


def _create_schema(
    choices: dict[str, str], columns: dict[str, ColumnProfile], source_name: str, target: str | None
) -> Schema:
    """Each value of `choices` is in KIND_CHOICES or _IGNORE_REASONS."""
    kinds, settings = {}, dict[str, Settings]()
    for name, choice in choices.items():
        if choice in _IGNORE_REASONS:
            kinds[name], settings[name] = IGNORE_KIND, {"reason": _IGNORE_REASONS[choice]}
        else:
            kinds[name], _, variant = choice.partition(":")
            if column_settings := get_encoder(kinds[name]).infer_settings(columns[name], variant or None):
                settings[name] = column_settings
    schema = Schema(kinds, settings, target)
    if not schema.used_columns:
        reasons = [
            t"{quote_value(name)} ({_REASON_MESSAGES.get(reason, reason)})"
            for name, reason in schema.ignore_reasons.items()
        ]
        raise DataError(
            t"{source_name} has no column to learn from. These are ignored: {join_messages(', ', reasons[:12])}.\n"
            t"Add a column, or give one a kind with {Parameter('kinds', {'COLUMN': 'KIND'})}."
        )
    return schema
