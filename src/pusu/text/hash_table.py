"""The hash table behind a vocabulary. Large model files store it, so its layout and hashes are part of their format.

Each term has a 64-bit key. A join, or a word of up to seven bytes, is encoded in its key. A longer word's key is a
hash, and its bytes are compared on every match. Collisions are resolved by linear probing.
"""

from typing import NamedTuple

from pusu.native.intrinsics import (
    BLOCK_SIZE,
    count_trailing_zeros,
    load8,
    mix_hash,
    prefetch,
    select_value,
    shift_right,
    to_unsigned,
)
from pusu.native.jit import Bytes, Ids, Ints, OutIds, OutInts, inline, kernel

# A join's key is negative: JOIN | term type << 60 | left id << 30 | right id. A word's term type is 0.
JOIN = -(1 << 63)
ID_MASK = (1 << 30) - 1
TERM_TYPE_COUNT = 8
UNKNOWN = -1

LONG_FLAG = 1 << 59  # a short word has its length in bits 56 to 58
PAYLOAD_MASK = (1 << 56) - 1
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15 - (1 << 64)
_PREFETCH_DISTANCE = 32


class HashTable(NamedTuple):
    slots: OutInts  # (key, id) pairs; for a long word, the bits above the id hold its index in `long_words`
    keys: OutInts  # by id; for a long word, its index in `long_words` replaces the hash
    long_words: OutInts  # for each long word, its length and then its zero-padded bytes
    sizes_used: OutInts  # the number of elements in use in `keys` and in `long_words`


@inline
def _load_padded(text: Bytes, index: int, end: int) -> int:
    """text[index:end], truncated or zero-padded to eight bytes. `text` needs eight bytes of padding at its end."""
    return load8(text, index) & (-1 if end - index >= 8 else (1 << 8 * (end - index)) - 1)


@kernel
def compute_word_keys(text: Bytes, starts: Ints, count: int, keys: OutInts) -> None:
    for i in range(count):
        start, end = starts[i], starts[i + 1]
        first, is_long = load8(text, start), end - start >= 8
        key = mix_hash(
            mix_hash(load8(text, select_value(is_long, end - 8, start)) ^ end - start, _HASH_MULTIPLIER) ^ first,
            _HASH_MULTIPLIER,
        )
        if end - start > 16:
            for index in range(start + 8, end - 8, 8):
                key = mix_hash(key ^ load8(text, index), _HASH_MULTIPLIER)
        short_key = first & (1 << 8 * (end - start & 7)) - 1 | end - start << 56
        keys[i] = select_value(is_long, key & PAYLOAD_MASK | LONG_FLAG, short_key)


@inline
def _get_home_slot(key: int, shift: int) -> int:
    """The first slot to probe. It is the hash's high bits, so rehashing writes the larger table sequentially."""
    return shift_right((key ^ shift_right(key, 29)) * _HASH_MULTIPLIER, shift) & -2


@kernel
def find_ids(
    table: HashTable, keys: Ints, count: int, text: Bytes, starts: Ints, add_unknown: bool, ids: OutIds
) -> None:
    """Write each key's id to `ids`, adding new keys if `add_unknown`. Key 0 is UNKNOWN. Only long words use `text`."""
    slots, long_words = table.slots, table.long_words
    shift = 64 - count_trailing_zeros(len(slots))
    for block in range(0, count, BLOCK_SIZE):
        pending = 0
        for i in range(block, block + BLOCK_SIZE if block + BLOCK_SIZE < count else count):
            prefetch(
                slots,
                _get_home_slot(
                    keys[to_unsigned(i + _PREFETCH_DISTANCE if i + _PREFETCH_DISTANCE < count else i)], shift
                ),
            )
            key = keys[to_unsigned(i)]
            slot = _get_home_slot(key, shift)
            entry = slots[to_unsigned(slot + 1)]
            prefetch(long_words, shift_right(entry, 30))
            ids[to_unsigned(i)] = select_value(key == 0, UNKNOWN, entry & ID_MASK)
            pending |= ((key != 0) & ((slots[to_unsigned(slot)] != key) | (key >> 59 == 1))) << i - block
        while pending:
            i = block + count_trailing_zeros(pending)
            ids[i] = _probe_key(table, keys[i], text, starts, i, shift, add_unknown)
            pending &= pending - 1


@inline
def _probe_key(table: HashTable, key: int, text: Bytes, starts: Ints, i: int, shift: int, add_unknown: bool) -> int:
    """The slow path, for a key that is not in its home slot or whose bytes must be compared."""
    slots, keys, long_words, sizes_used = table
    is_long, slot = key >> 59 == 1, _get_home_slot(key, shift)
    while slots[to_unsigned(slot)] != 0:
        if slots[to_unsigned(slot)] == key:
            is_equal = True
            if is_long:
                offset, index, end = shift_right(slots[slot + 1], 30), starts[i], starts[i + 1]
                is_equal = long_words[offset] == end - index
                while is_equal and index < end:
                    offset += 1
                    is_equal = long_words[offset] == _load_padded(text, index, end)
                    index += 8
            if is_equal:
                return slots[slot + 1] & ID_MASK
        slot = slot + 2 & len(slots) - 1
    if not add_unknown:
        return UNKNOWN
    term, offset = sizes_used[0], sizes_used[1] if is_long else 0
    sizes_used[0] += 1
    keys[term] = LONG_FLAG | offset if is_long else key
    if is_long:
        long_words[offset] = starts[i + 1] - starts[i]
        sizes_used[1] += 1
        for index in range(starts[i], starts[i + 1], 8):
            long_words[sizes_used[1]] = _load_padded(text, index, starts[i + 1])
            sizes_used[1] += 1
    slots[slot + 1] = offset << 30 | term
    slots[slot] = key
    return term


@kernel
def insert_slots(old_slots: Ints, new_slots: OutInts) -> None:
    """Insert the (key, entry) pairs of `old_slots`, skipping empty ones."""
    slot_mask, shift = len(new_slots) - 1, 64 - count_trailing_zeros(len(new_slots))
    for i in range(0, len(old_slots), 2):
        if old_slots[i] != 0:
            slot = _get_home_slot(old_slots[i], shift)
            while new_slots[slot] != 0:
                slot = slot + 2 & slot_mask
            new_slots[slot], new_slots[slot + 1] = old_slots[i], old_slots[i + 1]


@kernel
def delete_slots(slots: OutInts, keys: Ints, ids: Ids, deleted: OutInts) -> None:
    """Move the (key, entry) pair of each of `ids` from `slots` to `deleted`. Later pairs shift back into the gap."""
    slot_mask, shift = len(slots) - 1, 64 - count_trailing_zeros(len(slots))
    for index in range(len(ids)):
        gap = _get_home_slot(keys[index], shift)
        while slots[gap] != 0 and slots[gap + 1] & ID_MASK != ids[index]:
            gap = gap + 2 & slot_mask
        deleted[2 * index], deleted[2 * index + 1] = slots[gap], slots[gap + 1]
        slot = gap + 2 & slot_mask
        while slots[gap] != 0 and slots[slot] != 0:
            if slot - _get_home_slot(slots[slot], shift) & slot_mask >= slot - gap & slot_mask:
                slots[gap], slots[gap + 1], gap = slots[slot], slots[slot + 1], slot
            slot = slot + 2 & slot_mask
        slots[gap] = slots[gap + 1] = 0


@kernel
def find_references(keys: Ints, is_marked: Bytes, ids: OutIds) -> int:
    """Write the ids of the joins that have a part in the mask `is_marked`, and return their number."""
    count = 0
    for term in range(len(keys)):
        key = keys[term]
        if key < 0 and is_marked[to_unsigned(key >> 30 & ID_MASK)] | is_marked[to_unsigned(key & ID_MASK)]:
            ids[count] = term
            count += 1
    return count


@inline
def _is_valid_long_word(long_words: Ints, offset: int) -> bool:
    return offset < len(long_words) and 8 <= long_words[offset] <= 8 * (len(long_words) - offset - 1)


@kernel
def is_valid_table(slots: Ints, keys: Ints, long_words: Ints) -> bool:
    """Whether every id and offset in arrays from a model file is in bounds, and no join contains itself."""
    occupied_count, is_valid = 0, True
    for slot in range(0, len(slots), 2):
        key, entry = slots[to_unsigned(slot)], slots[to_unsigned(slot + 1)]
        occupied_count += key != 0
        is_valid &= entry & ID_MASK < len(keys)
        if key >> 59 == 1:
            is_valid &= _is_valid_long_word(long_words, shift_right(entry, 30))
    for term in range(len(keys)):
        key = keys[term]
        left, right = to_unsigned(key >> 30 & ID_MASK), to_unsigned(key & ID_MASK)
        if key >= 0:
            is_valid &= _is_valid_long_word(long_words, key ^ LONG_FLAG) if key >= LONG_FLAG else key >> 56 > 0
        elif left < len(keys) and right < len(keys):
            is_valid &= (keys[right] >= 0) & (keys[left] >> 60 & 7 < key >> 60 & 7)
        else:
            is_valid = False
    return is_valid and occupied_count == len(keys)
