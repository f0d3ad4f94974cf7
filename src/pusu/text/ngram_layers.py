"""Which tokens of a document its positional terms join."""

from pusu.native.jit import inline

# The layers of positional terms. Each covers a bounded number of a document's tokens, so it costs little in long ones.
PREFIX_LAYER, SUFFIX_LAYER, POSITIONAL_LAYER_COUNT = range(3)
PREFIX_LENGTH, SUFFIX_LENGTH = 6, 4
MAX_POSITIONAL_TERMS = PREFIX_LENGTH + SUFFIX_LENGTH


@inline
def get_layer_range(layer: int, first: int, last: int) -> tuple[int, int]:
    """Of a document's tokens `first` to `last`, those at which a term of a positional `layer` ends."""
    if layer == SUFFIX_LAYER:
        return max(first, last - SUFFIX_LENGTH), last
    return first, min(last, first + PREFIX_LENGTH)


@inline
def get_left_token(layer: int, first: int, index: int) -> int:
    """The token that a positional `layer` joins to token `index`, in a document that starts at token `first`."""
    return first if layer == PREFIX_LAYER else index
