"""The factors of a textbook model's joint probability, as exact fractions where possible."""

import math
from fractions import Fraction
from typing import Any, NamedTuple, Protocol, runtime_checkable

from pusu.data.batch import FeatureBatch
from pusu.data.schema import Schema

MAX_FRACTION_TERM = 10**9
"""A fraction with a larger numerator or denominator is formatted as a decimal."""


class LogNumber(NamedTuple):
    """A non-negative number, stored as its log, which cannot underflow, and as a fraction if it is rational."""

    log: float
    exact: Fraction | None = None

    @classmethod
    def from_fraction(cls, exact: Fraction) -> LogNumber:
        return cls(math.log(exact.numerator) - math.log(exact.denominator) if exact else -math.inf, exact)

    @property
    def decimal(self) -> str:
        if math.isnan(self.log):
            return "undefined"
        if abs(self.log) < 700 or math.isinf(self.log):
            return f"{math.exp(self.log):.6g}"
        exponent, mantissa = divmod(self.log / math.log(10), 1)
        return f"{10**mantissa:.6g}e{exponent:+.0f}" if abs(exponent) < 1e9 else f"exp({self.log:.6g})"

    def __str__(self) -> str:
        is_short = self.exact is not None and max(self.exact.as_integer_ratio()) <= MAX_FRACTION_TERM
        return str(self.exact) if is_short else self.decimal

    @property
    def operand(self) -> str:
        return f"({self})" if "/" in str(self) else str(self)

    def format_with_decimal(self) -> str:
        """The fraction, if it is short enough, followed by the decimal."""
        if str(self) == self.decimal:
            return self.decimal
        return f"{self} {'=' if Fraction(self.decimal) == self.exact else '≈'} {self.decimal}"

    def to_json(self) -> dict[str, Any]:
        return {"text": str(self), "log": self.log}


class Factor(NamedTuple):
    name: str  # "P(Tokyo | C)"
    formula: str  # "(0 + 1) / (8 + 6)"
    value: LogNumber
    power: float = 1  # its exponent in the product

    @property
    def term(self) -> str:
        return str(self.value) if self.power == 1 else f"{self.value.operand}^{self.power:g}"


class FactorTable(NamedTuple):
    factors: dict[int, list[Factor]]  # by class index
    is_generative: bool = True  # False if the factors are not likelihoods, as under complement


@runtime_checkable
class FactorProvider(Protocol):
    """A scorer whose score is the log of a product."""

    def list_factors(self, row: FeatureBatch, schema: Schema, labels: dict[int, Any], zero_probe: Any) -> FactorTable:
        """One row's factors for the classes in `labels` (index → label). `zero_probe` is None unless alpha is 0."""


def convert_to_fraction(number: float) -> Fraction:
    """Rounded to 15 significant digits, so that 0.1 is 1/10 and not its binary approximation."""
    return Fraction(f"{number:.15g}")
