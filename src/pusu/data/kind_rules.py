"""The heuristics that detect a column's kind.

They use distinct values and fractions of rows, not types or row counts. A column therefore has the same kind whether
it is typed or written as strings, and whether or not its rows are duplicated up to _MAX_DUPLICATES times.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pusu.data.batch import DictionaryColumn
from pusu.data.cells import Cells, factorize_cells, is_string_array, match_pattern, take_cells
from pusu.data.parsers.category import convert_to_text
from pusu.data.parsers.date import MISSING_DATE, parse_date_candidates
from pusu.data.parsers.number import detect_decimal_marks, parse_number, parse_numbers
from pusu.data.parsers.text import is_list
from pusu.data.profile import MAX_EXAMPLES, ColumnProfile, select_spaced_indices, split_name
from pusu.data.sampling import Sample

# The reasons to ignore a column, as stored in the model.
ROW_NUMBER, IDENTIFIER, ALL_MISSING = "row number", "ID", "all blank"

_MAX_DUPLICATES = 5  # values that repeat more often than this are not attributed to duplicate rows

# The _NAME patterns match `ColumnProfile.name_words`.
_CODE_NAME = re.compile(
    r"(^|.* )(id|uuid|guid|zip|zipcode|postcode|(zip|postal|post) code|sku)|id .*"
    r"|(user|customer|client|order|item|product|passenger|patient|ticket|row|record)id"
    r"|.*(编号|编码|代码|邮编|id号)"
)
_SERIAL_NAME = re.compile(
    r"(.* )?(no|nr|number|key|code|serial)|index|idx|row|row num|rownum|seq"
    r"|unnamed \d+|index level \d+|.*[号號]|"
)
_QUANTITY_NAME = re.compile(
    r"(.* )?(age|year|price|amount|cost|score|size|weight|height|length|income|salary"
    r"|temperature|hours?|days?)( .*)?|.*(年龄|年份|价格|金额|分数|温度)"
)
_TEXT_NAME = re.compile(
    r"(.* )?(text|message|review|comment|body|content|description|sentence|tweet)s?"
    r"|.*(文本|评论|内容|正文|描述)"
)
_DATE_NAME = re.compile(r"(.* )?date( .*)?|.*日期")
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_WORD = re.compile(r"[^\s,;，。；！？、]+")
_CHINESE_SENTENCE = re.compile("[，。！？!?的了吗吧呢啊很太不我你]")
_THREE_DIGITS = re.compile(r"(?:\D*+\d){3}")  # every date has at least three digits
_CLOCK_TIME = re.compile(r"\D{0,3}\d\d?:\d\d")
_VECTOR = re.compile(r"\[(?:[-+0-9.e,\s]|nan|inf|None)*\]")
_OPTION_LIST = re.compile(r"[1-9][0-9]?(?:, ?[1-9][0-9]?)*")
_ADDRESS = re.compile(r"://|^www\.|@\w+\.|[a-z]/[a-z]")
_DIGIT_CODE = r"^\s*(0[0-9]+|[0-9]{17,})\s*$"


@dataclass
class KindDetector:
    sample: Sample
    columns: list[ColumnProfile]

    def detect_kind(self, column: ColumnProfile) -> str:
        """A value of KIND_CHOICES, or the reason to ignore `column`."""
        if _holds_fractions(column.cells) and column.name not in self.sample.categorical_columns:
            return "number"  # as the rules would find, without converting examples to text
        kind = self._apply_rules(column)
        return "vector" if kind == "text" and _holds_vectors(column) else kind

    def select_fallback_kind(self, column: ColumnProfile, reason: str) -> str:
        """If every column would be ignored, one that resembles an ID only by its values is used as a feature."""
        if reason not in (ROW_NUMBER, IDENTIFIER) or is_id_name(column.name):
            return reason
        return "text" if parse_number(column.examples[0]) is None else "number"

    def _apply_rules(self, column: ColumnProfile) -> str:
        if any(map(is_list, column.examples)):
            return "text"
        texts = [convert_to_text(cell).strip() for cell in column.examples]
        if not texts:
            return "category" if len(column.distinct_texts.values) > 1 else ALL_MISSING
        if column.is_boolean:
            return "category"
        if self._holds_option_lists(column, texts):
            return "text"
        if _compute_fraction(lambda text: parse_number(text) is not None, texts) >= 0.5:
            if column.name in self.sample.categorical_columns:
                return "category"
            if kind := self._detect_numeric_kind(column):
                return kind
        elif _compute_fraction(_CLOCK_TIME.match, texts) >= 0.5:
            # A small set of repeated times is more informative as categories. A cell such as 45:10 is not a time.
            values = column.distinct_texts.values
            is_varied = len(values) > 24 or self._detect_string_kind(column) != "category"
            if is_varied and all(map(parse_date_candidates, values)):
                return "date:time"
        elif all(_compute_fraction(test, texts) >= 0.5 for test in (_THREE_DIGITS.match, parse_date_candidates)):
            parsed = map(parse_date_candidates, column.list_spaced_cells(200))
            is_date = [bool(candidates) for candidates in parsed if candidates.get("") is not MISSING_DATE]
            if sum(is_date) >= 0.8 * len(is_date):
                return "date"
        elif sum(map(_count_words, texts)) >= 8 * len(texts):
            return "text"
        return self._detect_string_kind(column)

    def _holds_option_lists(self, column: ColumnProfile, texts: list[str]) -> bool:
        """Whether cells such as "1,3" are the options chosen in a survey, not numbers with a decimal comma."""
        if self.sample.source.decimal == "," or not all(map(_OPTION_LIST.fullmatch, texts)):
            return False
        if not (is_string_array(column.cells) or isinstance(column.cells, list)):
            return False
        values = column.distinct_texts.values
        lists = [value.replace(" ", "").split(",") for value in values if "," in value]
        if (
            not lists
            or not all(map(_OPTION_LIST.fullmatch, values))
            or any(len(set(items)) < len(items) for items in lists)
        ):
            return False
        if self.sample.source.decimal or any(parse_number(value) is None for value in values):
            return True
        other_marks = {
            detect_decimal_marks(other.examples)
            for other in self.columns
            if not all(_OPTION_LIST.fullmatch(convert_to_text(cell).strip()) for cell in other.examples)
        }
        return other_marks - {None} == {"."}

    def _detect_numeric_kind(self, column: ColumnProfile) -> str | None:
        """None if the cells should be treated as strings."""
        values, invalid_rows = parse_numbers(column.cells)
        values = values.astype(np.float64, copy=False)
        is_finite = np.isfinite(values)
        numbers = values[is_finite]
        is_integer = bool((numbers == np.floor(numbers)).all())
        if len(invalid_rows):
            words = factorize_cells(take_cells(column.cells, invalid_rows)).values
            numeric_fraction = len(numbers) / (len(numbers) + len(invalid_rows))
            is_numeric = numeric_fraction >= _get_min_numeric_fraction(numbers, is_integer, words)
            return "number" if is_numeric and not is_id_name(column.name) else None
        if not is_integer or not len(numbers):
            return "number"
        is_typed = not isinstance(column.cells, list) and not is_string_array(column.cells)
        if (not is_typed or numbers.max() >= 1e16) and _has_digit_codes(column.cells):
            return None
        if _DATE_NAME.fullmatch(column.name_words) and all(map(parse_date_candidates, column.examples)):
            return "date"  # such as 20240325
        has_code_name = _CODE_NAME.fullmatch(column.name_words)
        if np.abs(numbers).max() > 2**53:
            return IDENTIFIER if has_code_name else "number"  # every float this large is an integer
        return self._detect_integer_id(column, numbers, is_finite) or ("category" if has_code_name else "number")

    def _detect_integer_id(self, column: ColumnProfile, numbers: np.ndarray, is_finite: np.ndarray) -> str | None:
        """ROW_NUMBER, IDENTIFIER or None. `numbers` holds the cells of the rows where `is_finite` is true."""
        distinct, has_id_name = factorize_cells(numbers), is_id_name(column.name)
        value_count = len(distinct.values)
        if value_count < (3 if has_id_name else 5) or (not has_id_name and _QUANTITY_NAME.fullmatch(column.name_words)):
            return None
        is_sequential = self._is_sequential(numbers, is_finite, distinct, has_id_name)
        # n random draws from a range of size r have about n² / 2r collisions.
        expected_collisions = value_count**2 / (2 * (np.ptp(numbers) + 1))
        # Long numbers of equal length, except for Unix times, which start with 1.
        low, high = (f"{number:.0f}" for number in (numbers.min(), numbers.max()))
        is_long_code = value_count >= 20 and len(low) == len(high) >= 9 and low.isdigit() and high[0] != "1"
        if not (has_id_name or is_sequential or is_long_code or expected_collisions >= 20):
            return None
        if self._compute_uniqueness(is_finite, value_count) < (0.95 if has_id_name else 1):
            return None
        if is_sequential:
            return ROW_NUMBER
        return IDENTIFIER if has_id_name or not _is_informative(numbers, self.sample.class_indices[is_finite]) else None

    def _is_sequential(
        self, numbers: np.ndarray, is_finite: np.ndarray, distinct: DictionaryColumn, has_id_name: bool
    ) -> bool:
        """Whether `numbers` increases by one with each distinct row of the input."""
        value_count = len(distinct.values)
        if value_count * _MAX_DUPLICATES < len(numbers):
            return False
        row_indices = self.sample.row_indices[is_finite]
        if np.ptp(numbers) + 1 > (np.ptp(row_indices) + 1) * value_count / len(numbers) + 1e-6:
            return False
        first_rows = np.sort(np.unique(distinct.codes, return_index=True)[1])
        starts_at_origin = 0 <= numbers[0] <= row_indices[0] + 1
        is_increasing = (np.diff(numbers[first_rows]) > 0).all()
        return bool(is_increasing and (starts_at_origin or has_id_name or value_count >= 100))

    def _detect_string_kind(self, column: ColumnProfile) -> str:
        codes, values = column.distinct_texts
        value_count = len(values)
        if not value_count:
            return ALL_MISSING
        values = sorted(values)  # libraries list distinct values in different orders
        texts = [values[index] for index in select_spaced_indices(value_count).tolist()]
        word_count = sum(map(_count_words, texts)) / len(texts)
        is_sentences = word_count >= 2.5 and _compute_fraction(_CHINESE_SENTENCE.search, texts) >= 0.5
        is_multi_valued = _compute_fraction(lambda text: "\n" in text, texts) >= 0.2
        if is_sentences or is_multi_valued or _TEXT_NAME.fullmatch(column.name_words):
            return "text"
        uniqueness = self._compute_uniqueness(codes >= 0, value_count)
        if value_count >= 3 and uniqueness >= 0.95 and word_count < 3.5 and is_id_name(column.name):
            return IDENTIFIER
        if word_count >= 3.5:
            return "text"
        if word_count >= 1.5 or (value_count >= 20 and _compute_fraction(_UNSPACED_SCRIPT.search, texts) >= 0.5):
            is_varied = uniqueness >= (0.5 if value_count > 30 else 0.8) or (value_count > 200 and word_count >= 2.5)
            return "text" if is_varied else "category"
        if value_count >= 20 and uniqueness >= 0.5 and _compute_fraction(_ADDRESS.search, texts) >= 0.5:
            return "text"  # URLs, email addresses and paths have components that repeat
        if uniqueness >= 0.95 and value_count >= (5 if all(re.search(r"\d", text) for text in texts) else 50):
            return IDENTIFIER
        return "category"

    def _compute_uniqueness(self, has_value: np.ndarray, value_count: int) -> float:
        """`value_count` / the number of distinct rows in `has_value`. It is 1 if only duplicate rows share a value."""
        row_count = int(np.count_nonzero(has_value))
        if value_count == row_count or value_count * _MAX_DUPLICATES < row_count:
            return value_count / row_count
        return value_count / int(np.count_nonzero(np.bincount(self._row_ids[has_value])))

    @cached_property
    def _row_ids(self) -> np.ndarray:
        """An integer for each row, which is equal only for duplicate rows."""
        row_ids = self.sample.class_indices.astype(np.int64) + 1
        for column in self.columns:
            codes, values = column.distinct_cells
            distinct_ids, row_ids = np.unique(row_ids * (len(values) + 1) + codes + 1, return_inverse=True)
            if len(distinct_ids) == len(row_ids):
                break
        return row_ids


def _holds_fractions(cells: Cells) -> bool:
    """Whether `cells` is an array of floats with no infinity, and one of the first is not an integer."""
    if not isinstance(cells, np.ndarray) or cells.dtype.kind != "f" or np.isinf(cells).any():
        return False
    return bool((np.floor(cells[:MAX_EXAMPLES]) < cells[:MAX_EXAMPLES]).any())


def _compute_fraction(predicate: Callable[[str], object], texts: Sequence[str]) -> float:
    return sum(bool(predicate(text)) for text in texts) / len(texts)


def _get_min_numeric_fraction(numbers: np.ndarray, is_integer: bool, words: list[object]) -> float:
    """The fraction of cells that must be numbers, in a number column that also holds the distinct `words`."""
    value_count = len(np.unique(numbers))
    if value_count < 5 * len(words) - 2:
        return 0.99
    # Small integer codes beside a word, such as 0, 1, 2 and "3+", are categories.
    if value_count > 12 or not is_integer or (value_count >= 3 and numbers.max() > numbers.min() + 3 * value_count):
        return 0.6
    has_typos = value_count >= 4 and not any(re.search(r"\d", str(word)) for word in words)
    return 0.9 if has_typos else 0.99


def is_id_name(name: str) -> bool:
    words = split_name(name)
    return bool(_CODE_NAME.fullmatch(words) or _SERIAL_NAME.fullmatch(words))


def _holds_vectors(column: ColumnProfile) -> bool:
    """Lists of non-negative integers are not vectors, since they may be token ids."""
    texts = [
        f"[{' '.join(map(str, cell[:100]))}]" if is_list(cell) else convert_to_text(cell) for cell in column.examples
    ]
    return all(map(_VECTOR.fullmatch, texts)) and any(re.search(r"\.|[\[ ,]-\d", text) for text in texts)


def _has_digit_codes(cells: Cells) -> bool:
    """Whether any cell has a leading zero, or more digits than float64 can represent."""
    if is_string_array(cells):
        return bool(match_pattern(cells, _DIGIT_CODE).any())
    values = factorize_cells(cells).values
    return any(isinstance(value, str | int) and re.match(_DIGIT_CODE, str(value)) for value in values)


def _is_informative(numbers: np.ndarray, class_indices: np.ndarray) -> bool:
    """Whether the classes differ among the quartiles of `numbers`: χ² is five standard deviations above its mean."""
    first_rows = np.unique(numbers, return_index=True)[1]
    classes = np.unique(class_indices[first_rows], return_inverse=True)[1]
    quartiles = np.arange(len(first_rows)) * 4 // len(first_rows)
    observed = np.bincount(classes * 4 + quartiles, minlength=4 * (classes.max() + 1)).reshape(-1, 4)
    expected = np.outer(observed.sum(1), observed.sum(0)) / len(first_rows)
    degrees_of_freedom = 3 * (len(observed) - 1)
    chi_squared = ((observed - expected) ** 2 / expected).sum()
    return bool(chi_squared > degrees_of_freedom + 5 * np.sqrt(2 * degrees_of_freedom) + 1)


def _count_words(text: str) -> float:
    """The words in the first 400 characters. In a script without spaces, two characters count as one word."""
    text = text[:400]
    spaced_text, unspaced_count = (text, 0) if text.isascii() else _UNSPACED_SCRIPT.subn(" ", text)
    return len(_WORD.findall(spaced_text)) + unspaced_count / 2
