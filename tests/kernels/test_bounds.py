"""Numba does not check array indices by default, so the tests marked `bounds_check` run again with checking enabled.

The marked tests in this file cover whole fits and predictions. Compilation takes most of the time, so all marked tests
use the same stump criterion, and these use one dtype.
"""

import numpy as np
import pytest
import torch

from tests.support import tables
from tests.support.brute_force import verify_stumps
from tests.support.processes import run_python
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting

ROW_COUNT = 300  # more than one block of the prediction kernels


@pytest.mark.slow
def test_cpu_kernels_access_no_index_out_of_bounds(tmp_path):
    result = run_python(
        *("-m", "pytest", "-q", "-x", "-n0", "-p", "no:cacheprovider", "-m", "bounds_check", "tests/kernels"),
        NUMBA_BOUNDSCHECK="1",
        NUMBA_OPT="0",
        # Numba's cache key ignores the two settings above, so these kernels must not share a cache with others.
        NUMBA_CACHE_DIR=str(tmp_path),
        NUMBA_CACHE_LOCATOR_CLASSES="UserProvidedCacheLocator",
    )
    assert " passed" in result.stdout


def generate_data(generator, rng):
    x, y = generator(rng, ROW_COUNT, 5)
    return x.astype(np.float64), y


def assert_prediction_is_independent_of_batch_size(model, x):
    """Large and small batches take different code paths."""
    x = torch.from_numpy(x)
    torch.testing.assert_close(model(x)[:3], model(x[:3]))


@pytest.mark.bounds_check
@pytest.mark.parametrize("generator", tables.GENERATORS)
def test_stump_fit_with_extreme_weights(generator):
    rng = np.random.default_rng(0)
    x, y = generate_data(generator, rng)
    sample_weights = tables.draw_extreme_weights(rng, ROW_COUNT)
    model = AdaBoost(20, algorithm="real", criterion="gini").fit(x, y, sample_weights, validation=(x, y))
    scores = verify_stumps(model, x, y, sample_weights)
    np.testing.assert_allclose(model(torch.from_numpy(x)), scores, rtol=1e-6, atol=1e-9)
    assert_prediction_is_independent_of_batch_size(model, x)


@pytest.mark.bounds_check
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("generator", [tables.make_sparse, tables.make_missing, tables.make_categorical])
def test_multiclass_tree_fit(generator, exact):
    rng = np.random.default_rng(0)
    x, y = generate_data(generator, rng)
    y = tables.split_into_classes(rng, x, y, 3)
    model = GradientBoosting(8, depth=3, exact=exact)
    model.fit(x, y, categorical=tables.get_categorical_features(generator, 5))
    assert_prediction_is_independent_of_batch_size(model, x)


@pytest.mark.bounds_check
def test_regression_fit_with_weighted_medians():
    rng = np.random.default_rng(0)
    x, _ = generate_data(tables.make_gaussian, rng)
    y = x[:, 0] + 0.1 * rng.standard_normal(ROW_COUNT)
    model = AdaBoostRegressor(8, depth=3).fit(x, y, validation=(x, y))
    assert_prediction_is_independent_of_batch_size(model, x)
