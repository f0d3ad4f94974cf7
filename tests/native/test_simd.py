import numpy as np
import pytest

from pusu.native.jit import Floats, OutFloats, kernel
from pusu.native.simd import LANES, load_lanes, log, store_lanes

pytestmark = pytest.mark.kernel


@kernel
def compute_logs(values: Floats, out: OutFloats) -> None:
    for index in range(0, len(values), LANES):
        store_lanes(out, index, log(load_lanes(values, index)))


def test_vector_log_is_accurate_to_rounding_error():
    rng = np.random.default_rng(0)
    edge_cases = [1, 2, 0.5, np.sqrt(0.5), np.sqrt(2), 1 + 2e-16, 1e-300, 1.7e308]
    values = np.concatenate([edge_cases, 10 ** rng.uniform(-300, 300, 4000), rng.uniform(0.5, 3, 4000)])
    compute_logs(values, out := np.empty_like(values))
    np.testing.assert_allclose(out, np.log(values), rtol=1e-15)
