"""The interface between `Schema` and a column kind."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

from pusu.data.batch import FeatureBatch
from pusu.data.binding import Binding
from pusu.data.profile import ColumnProfile
from pusu.data.raw_batch import RawBatch

type Settings = Mapping[str, Any]
"""The options of one column that are stored in the model. An option that has its default value is omitted."""


@dataclass(frozen=True, slots=True)
class ColumnSpec:
    name: str
    kind: str
    settings: Settings
    category_keys: dict[str, int]  # the column's keys in `FeatureBatch.categories` -> the index of the part in each


class Encoder(Protocol):
    """Encodes the columns of one kind. Subclass it to inherit the defaults, and add it to the registry."""

    description: ClassVar[str]
    """Completes 'column "amount" is ...'."""
    json_schema: ClassVar[dict[str, Any]]
    """The JSON Schema of one cell in a request."""
    example_cell: ClassVar[Any] = None
    """A valid cell that exercises the kind's scoring code, for warming up a service."""
    has_choices: ClassVar[bool] = False
    """Whether a form should offer the values that were seen in training."""
    setting_names: ClassVar[tuple[str, ...]] = ()

    def encode_columns(self, raw: RawBatch, binding: Binding, specs: list[ColumnSpec], out: FeatureBatch) -> None:
        """Store the columns of `specs` in `out`. An invalid cell raises DataError with its location."""

    def encode_row(self, row: Mapping[str, Any], specs: list[ColumnSpec], out: FeatureBatch) -> None:
        """The fast path for one row. It raises KeyError or CellError to defer to `encode_columns`."""

    def infer_settings(self, column: ColumnProfile, variant: str | None) -> Settings:
        """`variant` is the suffix of the requested kind: 'dmy' for 'date:dmy'."""
        return {}

    def accepts_settings(self, settings: Settings) -> bool:
        """Whether `settings`, which were read from a model file, are valid for this kind."""
        return all(name in self.setting_names for name in settings)

    def create_category_keys(self, name: str, settings: Settings, column_names: Container[str]) -> dict[str, int]:
        """The value of `ColumnSpec.category_keys`. A generated key must not be in `column_names`."""
        return {}

    def find_conflict(self, spec: ColumnSpec, other: ColumnSpec) -> str | None:
        """Completes 'column "amount" ...' if counts cannot be added although the descriptions are equal."""
        return None

    def get_variant(self, spec: ColumnSpec) -> str | None:
        return None

    def get_field_type(self, spec: ColumnSpec) -> str:
        """The type of the column's input field in a form."""
        return spec.kind

    def describe_column(self, spec: ColumnSpec) -> str:
        """Counts of two columns can be added only if their descriptions are equal."""
        return self.description
