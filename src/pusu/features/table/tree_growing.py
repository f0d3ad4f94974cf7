"""Growing extremely randomized trees: each split is the best of several random ones, by Gini impurity."""

import numpy as np

from pusu.native.jit import Ids, Ids2, OutFloats2, OutIds, OutIds2, inline, kernel

SPLIT_SAMPLE_SIZE = 128  # a split is selected on at most this many of its node's rows
SLOT_LIMIT = 31  # a category's slots are below this, so that a set of them is a non-negative int32
COLUMN, VALUE, RIGHT = range(3)  # the fields of a node; a leaf has column −1, and its index as its value
MULTIPLIER, INCREMENT = 0x5851F42D4C957F2D, 0x14057B7EF767814F  # of a 64-bit linear congruential generator
# The rows of the `scratch` array.
SCRATCH_ROW_COUNT = 6
_CODES, _CLASSES, _PRESENT_CLASSES, _CLASS_SIZES, _LEFT_SIZES, _COLUMN_ORDER = range(SCRATCH_ROW_COUNT)


@inline
def _draw_below(state: int, limit: int) -> int:
    return ((state >> 33) & 0x7FFFFFFF) * limit >> 31


@inline
def goes_left(code: int, value: int, is_number: bool) -> int:
    """1 if a number's bin is at most `value`, or if bit `code` of `value` is set for a category. Otherwise 0."""
    return (is_number & (code <= value)) | ((not is_number) & (value >> (code & 31)))


@inline
def _draw_slot_set(scratch: OutIds2, size: int, first_slot: int, last_slot: int, state: int, rates: OutFloats2) -> int:
    """The slots in which a random row's class has a rate under a random threshold, as a bit set."""
    target = scratch[_CLASSES, _draw_below(state, size)]
    prior = scratch[_CLASS_SIZES, target] / size
    for slot in range(first_slot, last_slot + 1):
        rates[0, slot], rates[1, slot] = prior, 1.0  # one pseudo-row
    for i in range(size):
        rates[0, np.uint32(scratch[_CODES, i])] += scratch[_CLASSES, i] == target
        rates[1, np.uint32(scratch[_CODES, i])] += 1
    low, high = 2.0, 0.0
    for slot in range(first_slot, last_slot + 1):
        rates[0, slot] /= rates[1, slot]
        if rates[1, slot] > 1:
            state = state * MULTIPLIER + INCREMENT
            rates[0, slot] += _draw_below(state, 1 << 20) * 1e-9  # breaks ties
            low, high = min(low, rates[0, slot]), max(high, rates[0, slot])
    threshold, slots = low + (high - low) * _draw_below(state * MULTIPLIER + INCREMENT, 1024) / 1024, 0
    for slot in range(first_slot, last_slot + 1):
        slots |= (rates[0, slot] <= threshold) << slot
    return slots


@kernel
def grow_tree(
    columns: Ids2,
    class_indices: Ids,
    number_count: int,
    candidate_count: int,
    min_split_size: int,
    seed: int,
    node: int,
    rows: OutIds,
    scratch: OutIds2,
    rates: OutFloats2,
    stack: OutIds2,
    nodes: OutIds2,
) -> int:
    """Writes the tree to `nodes` from index `node`, and returns the index after it. Leaves are not yet numbered.

    A stack entry is a range of `rows`, and the parent whose right child it is. `scratch` starts as zeros, with a column
    for each sampled row, class and table column. `rates` is 2 × SLOT_LIMIT.
    """
    state, depth, column_count = (seed + 1) * MULTIPLIER, 1, len(columns)
    stack[0, 0], stack[0, 1], stack[0, 2] = 0, len(rows), -1
    for column in range(column_count):
        scratch[_COLUMN_ORDER, column] = column
    node -= 1
    while depth:
        depth, node = depth - 1, node + 1
        start, stop, parent = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        if parent >= 0:
            nodes[parent, RIGHT] = node
        nodes[node, COLUMN], nodes[node, RIGHT] = -1, 0
        differing = start + 1
        while differing < stop and class_indices[rows[differing]] == class_indices[rows[start]]:
            differing += 1
        if differing >= stop or stop - start < min_split_size:
            continue
        size = min(stop - start, SPLIT_SAMPLE_SIZE)
        if size < stop - start:  # a random sample, with a row of a second class first
            rows[start + 1], rows[differing] = rows[differing], rows[start + 1]
            for i in range(start + 2, start + size):
                state = state * MULTIPLIER + INCREMENT
                j = i + _draw_below(state, stop - i)
                rows[i], rows[j] = rows[j], rows[i]
        class_count = 0
        for i in range(size):
            class_index = np.uint32(class_indices[np.uint32(rows[np.uint32(start + i)])])
            scratch[_CLASSES, i] = scratch[_PRESENT_CLASSES, np.uint32(class_count)] = class_index
            class_count += scratch[_CLASS_SIZES, class_index] == 0
            scratch[_CLASS_SIZES, class_index] += 1
        remaining = min(candidate_count, 1 + size // 2)  # the best of many splits of a few rows is mostly chance
        best_purity, best_column, best_value, position = 0.0, -1, 0, 0
        # Columns are drawn without replacement. If they run out, and one was not constant, they are drawn again.
        for _ in range(column_count * ((candidate_count + column_count - 1) // column_count)):
            state = state * MULTIPLIER + INCREMENT
            j = position + _draw_below(state, column_count - position)
            column = scratch[_COLUMN_ORDER, j]
            scratch[_COLUMN_ORDER, j], scratch[_COLUMN_ORDER, position] = scratch[_COLUMN_ORDER, position], column
            position = position + 1 if position + 1 < column_count else 0
            low = high = columns[column, rows[start]]
            for i in range(size):
                scratch[_CODES, i] = code = columns[np.uint32(column), np.uint32(rows[np.uint32(start + i)])]
                low, high = min(low, code), max(high, code)
            if low == high:
                continue
            state, is_number = state * MULTIPLIER + INCREMENT, column < number_count
            if is_number:
                value = low + _draw_below(state, high - low)
            elif high == low + 1:
                value = 1 << (low + _draw_below(state, 2))
            else:
                value = _draw_slot_set(scratch, size, low, high, state, rates)
                state ^= state >> 29
            for i in range(size):
                scratch[_LEFT_SIZES, np.uint32(scratch[_CLASSES, i])] += goes_left(scratch[_CODES, i], value, is_number)
            # Gini impurity is lowest where Σ count² / size, over both sides, is highest.
            left_size = left_squares = right_squares = 0
            for i in range(class_count):
                class_index = np.uint32(scratch[_PRESENT_CLASSES, i])
                left, right = scratch[_LEFT_SIZES, class_index], scratch[_CLASS_SIZES, class_index]
                left_size, left_squares = left_size + left, left_squares + left * left
                right_squares += (right - left) * (right - left)
                scratch[_LEFT_SIZES, class_index] = 0
            purity = left_squares / left_size + right_squares / (size - left_size)  # NaN if a side is empty
            if purity > best_purity:
                best_purity, best_column, best_value = purity, column, value
            remaining -= 1
            if not remaining or purity == size:
                break
        for i in range(class_count):
            scratch[_CLASS_SIZES, scratch[_PRESENT_CLASSES, i]] = 0
        if best_column < 0:
            continue
        middle = start
        for i in range(start, stop):
            row = rows[np.uint32(i)]
            rows[np.uint32(i)], rows[np.uint32(middle)] = rows[np.uint32(middle)], row
            middle += goes_left(columns[np.uint32(best_column), np.uint32(row)], best_value, best_column < number_count)
        nodes[node, COLUMN], nodes[node, VALUE] = best_column, best_value
        stack[depth, 0], stack[depth, 1], stack[depth, 2] = middle, stop, node
        stack[depth + 1, 0], stack[depth + 1, 1], stack[depth + 1, 2] = start, middle, -1
        depth += 2
    return node + 1
