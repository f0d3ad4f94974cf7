"""The keys of a `SimilaritySketch`: MinHash bands for text, and hashes of subsets of the columns for a table.

They are saved, so a change to them keeps earlier models from recognizing the relatives of their rows.
"""

from functools import lru_cache

import numpy as np

from pusu.data.batch import FeatureBatch, StringColumn
from pusu.data.schema import Schema
from pusu.model.cell_hashes import hash_cells
from pusu.model.model import Model
from pusu.model.similarity_sketch import MAX_SKETCH_COLUMNS, MAX_SKETCH_ROWS, SimilaritySketch
from pusu.training.deduplication import LeaveOneOutSample
from pusu.training.group_detection.texts import MinHashSignature
from pusu.training.row_hashes import hash_spans

_MAX_TEXT_BYTES = 1 << 19  # of the sketched rows, unless they are fewer than _MIN_ROWS
_MIN_ROWS = 128
_BAND_COUNT, _FIRST_ROUNDED_BAND = 16, 8
# By band: how many of the numbers it reads, and what fraction of the categories.
_NUMBER_COUNTS = np.c_[[0, 1, 1, 1, 1, 2, 3, 6, 4, 5, 6, 7, 8, 10, 12, 16]]
_CATEGORY_FRACTIONS = np.c_[[0.9, 1, 1, 1, 1, 0.7, 0.6, 0.5, 1, 0.85, 0.7, 0.5, 1, 0.85, 0.7, 0.5]]
_MULTIPLIER = 0x5851F42D4C957F2D


def create_sketch(
    rows: LeaveOneOutSample, model: Model, template: SimilaritySketch | None, max_rows: int = MAX_SKETCH_ROWS
) -> SimilaritySketch:
    """Of a sample of `rows`, which `model` has counted, with one row of each group. `template` has the cell widths."""
    batch, schema = rows.batch, model.schema
    row_bytes = sum(int(text.offsets[-1] - text.offsets[0]) for text in batch.texts.values()) / batch.size
    max_rows = min(max_rows, max(_MIN_ROWS, int(max_rows / MAX_SKETCH_ROWS * _MAX_TEXT_BYTES / (row_bytes + 1))))
    indices = _mix_bits(rows.hashes).argsort()  # the order of `rows` separates rows that differ in one category
    if rows.grouping:
        indices = indices[np.sort(np.unique(rows.grouping.group_indices[indices], return_index=True)[1])]
    batch = batch.take(indices[:max_rows])
    cell_widths = template.cell_widths if template else _compute_cell_widths(_get_numbers(batch))
    keys = _compute_table_keys(batch, schema, cell_widths)
    if batch.texts or batch.counts is not None:
        keys = np.vstack([_shorten_hashes(MinHashSignature().compute_keys(batch, None)[1:]), keys])
    row_hashes = hash_cells(batch, schema)
    if schema.is_multilabel and model.fingerprints:  # a row with no labels has none, so `forget` would not find it
        indices = np.flatnonzero(model.fingerprints.get_weights(row_hashes))
        row_hashes, keys = row_hashes[indices], keys.take(indices, 1)
    return SimilaritySketch.from_keys(row_hashes, keys, cell_widths)


def update_sketch(model: Model, rows: LeaveOneOutSample, added_weight: float, is_comparable: bool) -> None:
    """`rows` samples the latest `added_weight` of rows. Only if they are mixed like the model's are matches counted."""
    if not (sketch := model.sketch):
        return
    weight = max(0.0, model.total_weight - added_weight)
    max_rows = int(np.clip(weight / 10, MAX_SKETCH_ROWS, 8 * MAX_SKETCH_ROWS))  # more, if the sketch is sparse
    added = create_sketch(rows, model, sketch, max_rows)
    model.sketch = sketch.add_sketch(added, weight, added_weight, 0.0 if is_comparable else None)
    if is_comparable and model.sketch.has_relatives and len(added.keys) == len(sketch.keys):
        # Where a few categories have few combinations, rows with independently shuffled columns match as well.
        table_keys = _compute_table_keys(
            _shuffle_columns(rows.take_first(max_rows).batch), model.schema, sketch.cell_widths
        )
        text_keys = np.zeros((len(sketch.keys) - len(table_keys), table_keys.shape[1]), np.int32)
        chances = sketch.match_keys(np.vstack([text_keys, table_keys]))[0].mean(1)
        model.sketch = sketch.add_sketch(added, weight, added_weight, chances)


def _shuffle_columns(batch: FeatureBatch) -> FeatureBatch:
    rng = np.random.default_rng(0)
    categories = {name: cells._replace(codes=rng.permutation(cells.codes)) for name, cells in batch.categories.items()}
    return FeatureBatch(batch.size, categories=categories, numbers=rng.permuted(_get_numbers(batch), axis=0))


def _get_numbers(batch: FeatureBatch) -> np.ndarray:
    return np.zeros((batch.size, 0)) if batch.numbers is None else batch.numbers[:, :MAX_SKETCH_COLUMNS]


def _compute_table_keys(batch: FeatureBatch, schema: Schema, cell_widths: np.ndarray) -> np.ndarray:
    """Bands × rows. A table of under three columns has no bands."""
    # The rows of one case are usually from different dates, so the parts of a date are left out.
    names = sorted(name for name in batch.categories if schema.get_source_column(name) == name)[:MAX_SKETCH_COLUMNS]
    if len(names) + len(cell_widths) < 3:
        return np.zeros((0, batch.size), np.int32)
    return _shorten_hashes(_hash_categories(batch, names) + _hash_numbers(_get_numbers(batch), cell_widths))


def _shorten_hashes(hashes: np.ndarray) -> np.ndarray:
    return (_mix_bits(hashes) >> 32).astype(np.int32)


def _compute_cell_widths(numbers: np.ndarray) -> np.ndarray:
    """A power of two near a fifth of each column's central range, or of its full range if that is 0."""
    if not numbers.size:
        return np.zeros(0)
    values = np.sort(numbers[:200].clip(-1e300, 1e300), axis=0)  # NaN sorts last
    last_indices = np.maximum(np.count_nonzero(values == values, axis=0) - 1, 0)
    low, lower, upper, high = np.take_along_axis(values, np.outer([0, 0.1, 0.9, 1], last_indices).astype(int), 0)
    ranges = np.where(upper > lower, upper - lower, np.where(high > low, high - low, 1))
    return np.exp2(np.log2(ranges.clip(1e-290) / 5).round())


def _mix_bits(values: np.ndarray) -> np.ndarray:
    values = (values ^ values >> 31) * _MULTIPLIER
    return (values ^ values >> 29) * _MULTIPLIER


@lru_cache(64)
def _draw_column_hashes(column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Bands × columns: a fixed pseudorandom odd factor, and the column's rank by that factor within the band."""
    seeds = np.arange(_BAND_COUNT)[:, None] * MAX_SKETCH_COLUMNS + np.arange(column_count) + 1
    factors = _mix_bits(seeds) | 1
    return factors, factors.argsort(1).argsort(1)


def _hash_categories(batch: FeatureBatch, names: list[str]) -> np.ndarray:
    """Bands × rows."""
    columns = [batch.categories[name] for name in names]
    offsets, data, _ = StringColumn.from_texts([value for column in columns for value in ("", *column.values)])
    value_hashes, cells = np.zeros(len(offsets) - 1, np.int64), np.empty((len(names), batch.size), np.int64)
    hash_spans(data, offsets, 1, value_hashes)
    start = 1  # a missing cell has the code −1
    for row, column in zip(cells, columns, strict=True):
        value_hashes.take(column.codes + start, out=row)
        start += len(column.values) + 1
    factors, ranks = _draw_column_hashes(len(names))
    return (factors * (ranks < _CATEGORY_FRACTIONS * len(names) - 0.5)) @ cells


@lru_cache(64)
def _select_numbers(column_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns that the bands read, one band after another; each one's band; and its factor."""
    factors, ranks = _draw_column_hashes(column_count)
    is_selected = ranks < _NUMBER_COUNTS
    for band in np.flatnonzero(_NUMBER_COUNTS == 1):  # each reads another column
        is_selected[band] = ranks[0] == band % max(column_count, 1)
    bands, columns = np.nonzero(is_selected)
    return columns, bands, factors[is_selected]


def _hash_numbers(numbers: np.ndarray, cell_widths: np.ndarray) -> np.ndarray:
    """Bands × rows. Each band that rounds has its own shift of the grid."""
    columns, bands, factors = _select_numbers(len(cell_widths))
    cells = np.fmax(numbers.T + 0.0, -1e308)[columns]  # −0.0 becomes 0.0, and NaN the lowest value
    rounded = slice(bands.searchsorted(_FIRST_ROUNDED_BAND), None)
    with np.errstate(over="ignore"):
        cells[rounded] = np.floor(
            cells[rounded] / cell_widths[columns[rounded], None] + factors[rounded, None] % 1024 / 1024
        )
    sums = np.zeros((len(columns) + 1, len(numbers)), np.int64)
    np.cumsum(factors[:, None] * _mix_bits(cells.view(np.int64)), 0, out=sums[1:])
    return np.diff(sums[bands.searchsorted(np.arange(_BAND_COUNT + 1))], axis=0)
