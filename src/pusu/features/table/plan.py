"""A table's discretization: the bins of each number, the slots of each category, and the column groups."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from pusu.native.arrays import require_valid, validate_array

FINE, PAIR, TRIPLE = range(3)  # axis resolutions
HASHED_SLOT_COUNT = 3  # shared by the values of a category that have no dedicated slot
FIRST_HASHED_SLOT = 2
FIRST_KEY_SLOT = FIRST_HASHED_SLOT + HASHED_SLOT_COUNT
TRIPLE_KEY_COUNT = 6  # values that keep a dedicated slot in a triple
SMOOTHING = 2.0  # in units of `unit_weight`: Laplace smoothing, for two classes of equal size


class NumberPlan(NamedTuple):
    """Bin b contains edges[b − 1] < x ≤ edges[b]. An additional last bin contains missing values."""

    name: str
    tie_id: int  # numbers with the same tie_id share their stacking weights
    center: float
    scale: float
    pair_cuts: list[int]  # the bins at which the axis starts a new slot
    triple_cuts: list[int]
    edges: list[float]

    def create_axis(self, resolution: int) -> np.ndarray:
        """The slot of each bin."""
        cuts = [*(self.pair_cuts if resolution == PAIR else self.triple_cuts), len(self.edges) + 1]
        return np.searchsorted(cuts, np.arange(len(self.edges) + 2), "right")


class CategoryPlan(NamedTuple):
    """The slots are: unseen, missing, the hashed slots, then one for each key."""

    name: str
    tie_id: int
    keys: list[int]  # hashes of the most frequent values, so that the plan retains no text of a forgotten value

    def create_axis(self, resolution: int) -> np.ndarray:
        """The slot at `resolution` of each slot."""
        slots = np.arange(FIRST_KEY_SLOT + len(self.keys))
        if resolution == TRIPLE:
            rare_slots = slots[FIRST_KEY_SLOT + TRIPLE_KEY_COUNT :]
            rare_slots[:] = FIRST_HASHED_SLOT + rare_slots % HASHED_SLOT_COUNT
        return slots


type ColumnPlan = NumberPlan | CategoryPlan


class TablePlan(NamedTuple):
    numbers: list[NumberPlan]
    categories: list[CategoryPlan]
    groups: list[list[int]]  # pairs and triples of column indices; the numbers come first
    unit_weight: float = 1.0  # the median weight of a row with its duplicates: one observation in significance tests
    smoothing: float = SMOOTHING  # the pseudocount of each cell

    def export_state(self) -> tuple[dict[str, Any], np.ndarray]:
        """The settings, without `unit_weight` and `smoothing`, and the concatenated edges of all numbers."""
        numbers = [
            [n.name, n.tie_id, n.center, n.scale, n.pair_cuts, n.triple_cuts, len(n.edges)] for n in self.numbers
        ]
        categories = [[category.name, category.tie_id, category.keys] for category in self.categories]
        edges = np.concatenate([np.zeros(0), *(number.edges for number in self.numbers)])
        return {"numbers": numbers, "categories": categories, "groups": self.groups}, edges

    @classmethod
    def import_state(cls, settings: Mapping[str, Any], all_edges: np.ndarray) -> Self:
        all_edges = validate_array(all_edges, "bins", np.float64, (None,), -1e301, 1e301)
        numbers, start = [], 0
        for name, tie_id, center, scale, pair_cuts, triple_cuts, edge_count in _read_records(settings, "numbers", 7):
            require_valid(_is_index_list([edge_count], 1, len(all_edges) - start + 1), "bins")
            edges, start = all_edges[start : start + edge_count], start + edge_count
            require_valid((np.diff(edges) > 0).all(), "bins")
            for cuts in (pair_cuts, triple_cuts):
                require_valid(_is_index_list(cuts, 1, edge_count + 1) and cuts == sorted(set(cuts)), "bins")
            require_valid(type(center) is type(scale) is float and abs(center) < 1e301 and 0 < scale < 1e301, "bins")
            numbers.append(NumberPlan(name, tie_id, center, scale, pair_cuts, triple_cuts, edges.tolist()))
        categories = [CategoryPlan(*record) for record in _read_records(settings, "categories", 3)]
        require_valid(all(_is_index_list(category.keys, 0, 2**32) for category in categories), "categories")
        groups, column_count = settings["groups"], len(numbers) + len(categories)
        require_valid(isinstance(groups, list), "pairs")
        require_valid(all(_is_index_list(group, 0, column_count) and len(group) in (2, 3) for group in groups), "pairs")
        require_valid(len(set(map(tuple, groups))) == len(groups), "pairs")
        unit_weight = settings.get("unit", 1.0)
        require_valid(type(unit_weight) is float and 1 <= unit_weight < 1e300, "bins")
        smoothing = settings.get("smoothing", SMOOTHING)
        require_valid(type(smoothing) is float and 1 <= smoothing < 1e300, "bins")
        return cls(numbers, categories, groups, unit_weight, smoothing)


def hash_value(value: str) -> int:
    return zlib.crc32(value.encode(errors="replace"))


def _is_index_list(items: Any, start: int, stop: int) -> bool:
    return isinstance(items, list) and all(type(item) is int and start <= item < stop for item in items)


def _read_records(settings: Mapping[str, Any], key: str, length: int) -> Any:
    """`settings[key]`, validated as a list of [name, tie_id, ...] records of `length` fields."""
    records: Any = settings.get(key)
    require_valid(isinstance(records, list), key)
    require_valid(all(isinstance(record, list) and len(record) == length for record in records), key)
    require_valid(all(isinstance(record[0], str) and type(record[1]) is int for record in records), key)
    return records
