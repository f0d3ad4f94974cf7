"""Finding and removing stop words in tokenized text. A stop word is a sequence of tokens, as "don't" is."""

from collections.abc import Iterable

import numpy as np

from pusu.data.batch import StringColumn
from pusu.native.jit import Bytes, OutBytes, OutInts, kernel
from pusu.text.vocabulary import Vocabulary

MASK_CHARACTER = "\ufdd0"
"""A noncharacter, and a token of its own. It replaces each character of a Chinese stop word before tokenization."""


class StopWordMatcher:
    """A trie over token ids. Each edge is the key `node × token count + token id`, and node 0 is the root."""

    def __init__(self, entries: Iterable[list[str]]) -> None:
        sequences = [[MASK_CHARACTER], *filter(None, entries)]
        tokens = list(dict.fromkeys(token for sequence in sequences for token in sequence))
        self._vocabulary, self._token_count = Vocabulary(), len(tokens)
        ids = dict(
            zip(tokens, self._vocabulary.encode_words(StringColumn.from_texts(tokens), True).tolist(), strict=True)
        )
        edges: dict[int, int] = {}
        terminal_nodes = []
        for sequence in sequences:
            node = 0
            for token in sequence:
                node = edges.setdefault(node * self._token_count + ids[token], len(edges) + 1)
            terminal_nodes.append(node)
        self._keys, self._nodes = np.array(sorted(edges.items()), np.int64).T
        self._is_terminal = np.isin(np.arange(len(edges) + 1), terminal_nodes)

    def match_tokens(self, tokens: StringColumn, document_offsets: np.ndarray) -> np.ndarray:
        """True for each of `tokens` that is part of a stop word."""
        ids = self._vocabulary.encode_words(tokens, False)
        is_stopped, can_continue = np.zeros(len(ids), bool), np.append(ids >= 0, False)
        positions = np.flatnonzero(can_continue)
        can_continue[document_offsets] = False
        nodes, length = np.zeros(len(positions), np.int64), 0
        while len(positions):
            keys = nodes * self._token_count + ids[positions]
            ranks = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
            has_edge = self._keys[ranks] == keys
            positions, nodes, length = positions[has_edge], self._nodes[ranks[has_edge]], length + 1
            is_stopped[positions[self._is_terminal[nodes]][:, None] - np.arange(length)] = True
            continues = can_continue[positions + 1]
            positions, nodes = positions[continues] + 1, nodes[continues]
        return is_stopped


@kernel
def remove_tokens(
    is_stopped: Bytes, gap_flag: int, text: OutBytes, starts: OutInts, flags: OutBytes, document_offsets: OutInts
) -> None:
    """Compact the tokens in place. The token after a removed one gets `gap_flag`, which ends a character pair."""
    count = size = index = gap = 0
    for document in range(len(document_offsets) - 1):
        document_offsets[document] = count
        while index < document_offsets[document + 1]:
            if is_stopped[index]:
                gap = gap_flag
            else:
                start, end = starts[index], starts[index + 1]
                starts[count], flags[count], gap = size, flags[index] | gap, 0
                for position in range(start, end):
                    text[size + position - start] = text[position]
                count, size = count + 1, size + end - start
            index += 1
    document_offsets[len(document_offsets) - 1], starts[count] = count, size
