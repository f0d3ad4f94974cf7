"""Every column kind, and its encoder. The imports are lazy so that listing the kinds loads neither NumPy nor Arrow."""

from collections.abc import Callable
from functools import cache

lazy from pusu.data.encoders.base import Encoder
lazy from pusu.data.encoders.category import CategoryColumnEncoder
lazy from pusu.data.encoders.count_matrix import CountMatrixEncoder
lazy from pusu.data.encoders.date import DateColumnEncoder
lazy from pusu.data.encoders.ignore import IgnoredColumnEncoder
lazy from pusu.data.encoders.number import NumberColumnEncoder
lazy from pusu.data.encoders.poisson import PoissonColumnEncoder
lazy from pusu.data.encoders.text import TextColumnEncoder
lazy from pusu.data.encoders.vector import VectorColumnEncoder

IGNORE_KIND = "ignore"
MATRIX_KIND = "counts"
"""Also the name of the only column in the schema of a count matrix."""

_ENCODER_FACTORIES: dict[str, Callable[[], Encoder]] = {
    "text": lambda: TextColumnEncoder(),
    "category": lambda: CategoryColumnEncoder(),
    "number": lambda: NumberColumnEncoder(),
    "date": lambda: DateColumnEncoder(),
    "poisson": lambda: PoissonColumnEncoder(),
    "vector": lambda: VectorColumnEncoder(),
    IGNORE_KIND: lambda: IgnoredColumnEncoder(),
    MATRIX_KIND: lambda: CountMatrixEncoder(),
}
_VARIANTS = {"text": ("plain",), "date": ("dmy", "mdy", "ymd", "time")}

KINDS = tuple(_ENCODER_FACTORIES)
COLUMN_KINDS = tuple(kind for kind in KINDS if kind not in (IGNORE_KIND, MATRIX_KIND))
"""The kinds that a single column in use can have."""
KIND_CHOICES = tuple(
    choice
    for kind in (*COLUMN_KINDS, IGNORE_KIND)
    for choice in (kind, *(f"{kind}:{variant}" for variant in _VARIANTS.get(kind, ())))
)
"""The valid values in the `kinds` parameter."""


@cache
def get_encoder(kind: str) -> Encoder:
    return _ENCODER_FACTORIES[kind]()
