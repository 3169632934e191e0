"""The CPU backend's vectorizable `exp` and `log`, compared with NumPy's."""

import numpy as np

from torchboost.kernels.cpu.runtime import scalar_math
from torchboost.kernels.cpu.runtime.compiler import kernel


@kernel
def apply_exp(values):
    for i in range(len(values)):
        values[i] = scalar_math.exp(values[i])


@kernel
def apply_log(values):
    for i in range(len(values)):
        values[i] = scalar_math.log(values[i])


def test_exp_matches_numpy():
    inputs = np.concatenate([np.linspace(-700, 700, 100_001), [0, -np.inf, -1e9, 1e9, np.inf]])
    values = inputs.copy()
    apply_exp(values)
    np.testing.assert_allclose(values[:-5], np.exp(inputs[:-5]), rtol=5e-16)
    assert values[-5:].tolist() == [1, 0, 0, np.inf, np.inf]


def test_log_matches_numpy():
    inputs = np.concatenate([np.geomspace(1e-300, 1e300, 50_001), np.linspace(0.5, 2, 50_001), [1, 0]])
    values = inputs.copy()
    apply_log(values)
    np.testing.assert_allclose(values[:-2], np.log(inputs[:-2]), rtol=1e-15)
    assert values[-2:].tolist() == [0, -np.inf]
