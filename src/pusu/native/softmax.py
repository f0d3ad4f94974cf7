"""The softmax kernel."""

import numpy as np

from pusu.native.jit import OutFloats2, kernel


@kernel
def apply_softmax(scores: OutFloats2, return_log: bool) -> None:
    """Normalize each row of joint log probabilities in place, to posteriors or, if `return_log`, to their logs."""
    for i in range(len(scores)):
        row, maximum, total = scores[i], -1e308, 0.0
        for c in range(len(row)):
            row[c] = 1e308 if row[c] > 1e308 else row[c]
            maximum = row[c] if row[c] > maximum else maximum
        for c in range(len(row)):
            shifted = row[c] - maximum
            exponential = np.exp(shifted) if shifted > -740 else 0.0
            total += exponential
            row[c] = shifted if return_log else exponential
        scale = np.log(total) if return_log else 1 / total
        for c in range(len(row)):
            row[c] = row[c] - scale if return_log else row[c] * scale
