"""Each backend's stump engine, compared with the reference backend's."""

import math

import numpy as np
import pytest
import torch

from tests.support import tables
from tests.support.backends import build_test_index, create_boosting_loop, get_codes_by_feature
from torchboost import AdaBoost
from torchboost.kernels import criteria, reference
from torchboost.kernels.sorted_index import ASCENDING, BY_MEAN
from torchboost.kernels.stump_formulas import score_split
from torchboost.kernels.stump_tables import StumpSplit
from torchboost.learners.rows import WeightedRows
from torchboost.learners.stump_grower import create_stump_weights


class EngineHarness:
    """A stump engine with its index, its weights, and its latest split, which is initially the constant."""

    def __init__(self, backend, device, x, y, sample_weights, criterion, categorical, bin_count):
        if sample_weights is not None:
            sample_weights = torch.as_tensor(sample_weights, device=device)
        rows = WeightedRows(torch.as_tensor(y > 0, device=device), 2, sample_weights)
        margins = rows.sample_weights.new_zeros(len(rows))
        self.index = build_test_index(backend, torch.as_tensor(x, device=device), rows.indices, bin_count, categorical)
        self.weights = create_stump_weights(rows, margins, math.log(rows.weight_total))
        self.engine = backend.StumpEngine(self.index, self.weights, criterion)
        zero = self.engine.create_scalar(0)
        self.split = StumpSplit(zero, zero, ())

    def update_weights(self, left, right, log_z):
        results = self.engine.update_weights(self.split, *map(self.engine.create_scalar, (left, right, log_z)))
        return list(map(float, results))

    def find_best_split(self):
        """Return the new split, as Python numbers."""
        self.split = split = self.engine.find_best_split()
        log_fractions = tuple(map(float, split.log_fractions))
        return StumpSplit(int(split.scan), int(split.position), log_fractions, list(map(int, split.category_words)))


def create_harnesses(target, *arguments):
    """Return a harness for the backend under test, and one for the reference backend."""
    return EngineHarness(target.backend, target.device, *arguments), EngineHarness(reference, "cpu", *arguments)


def compute_expected_update(oracle, left, right):
    """Return the margins after applying the reference harness's split, their log total weight, and ln Z."""
    engine, margins = oracle.engine, oracle.weights.margins
    is_left = engine.get_left_mask(oracle.split.scan, oracle.split.position)
    leaf_values = torch.tensor([left, right], dtype=torch.float64)
    new_margins = margins + (2 * engine.classes - 1) * torch.where(is_left, *leaf_values)
    log_total = float((engine.log_sample_weights - new_margins).logsumexp(0))
    return new_margins, log_total, log_total - float((engine.log_sample_weights - margins).logsumexp(0))


def assert_screening_is_valid(target, actual, oracle):
    """Check the histograms, and that no candidate scores above the upper bound of its bin."""
    screening = actual.engine.state.screening if target.name == "cpu" else actual.engine.screening
    histograms, prefix_sums, score_bounds = (
        torch.as_tensor(array).cpu() for array in (screening.histograms, screening.prefix_sums, screening.score_bounds)
    )
    codes = get_codes_by_feature(actual.index)
    weights = actual.weights.quantized_weights.cpu()
    is_positive = torch.arange(len(weights)) >= actual.weights.negative_count
    class_weights = torch.stack([weights * ~is_positive, weights * is_positive])
    for histogram, row_weights in zip(histograms[:, : len(codes)], class_weights, strict=True):
        assert torch.equal(histogram, torch.zeros_like(histogram).scatter_add_(1, codes, row_weights.expand_as(codes)))

    engine, scales = oracle.engine, actual.weights.scales.cpu()
    scores = score_split(engine.criterion, *class_weights[:, engine.rows].cumsum(2), scales) * ~engine.is_tied
    boundary_scores = score_split(engine.criterion, *prefix_sums, scales)
    upper_bounds = score_bounds.maximum(boundary_scores[:, :-1]).maximum(boundary_scores[:, 1:])
    is_bounded = scores <= upper_bounds.gather(1, engine.slots.gather(1, engine.bins)) + 1e-14
    # A categorical scan has no candidates inside its bins, and rounding can reorder its categories of zero weight.
    assert is_bounded[oracle.index.scan_directions != BY_MEAN].all()


@pytest.mark.parametrize(
    "generator", [tables.make_gaussian, tables.make_sparse, tables.make_low_cardinality, tables.make_categorical]
)
@pytest.mark.parametrize(
    ("is_weighted", "criterion"),
    [
        (False, criteria.score_error),
        pytest.param(True, criteria.score_gini, marks=pytest.mark.bounds_check),
        (False, criteria.score_entropy),
    ],
)
def test_arbitrary_updates_match_reference(target, generator, is_weighted, criterion, set_thread_count):
    """The leaf values are random, and range from tiny ones to ones that force requantization."""
    set_thread_count(1)
    rng = np.random.default_rng(1)
    # On a GPU, 18 features form two groups. The interpreter is slow, so it covers that for one generator only.
    feature_count = 2 if target.is_interpreted and generator is not tables.make_low_cardinality else 18
    x, y = generator(rng, 300, feature_count)
    sample_weights = rng.random(300) + 0.01 if is_weighted else None
    categorical = tables.get_categorical_features(generator, feature_count)
    actual, oracle = create_harnesses(target, x, y, sample_weights, criterion, categorical, 8)
    if target.name == "cpu" and generator is tables.make_sparse:
        assert len(actual.engine.state.groups.row_starts)  # the sparse layout is in use

    for scale in 0, 0.3, 0.001, 0.01, 30, 0.02, 2:
        left, right = scale * rng.standard_normal(2)
        expected_margins, expected_log_total, log_z = compute_expected_update(oracle, left, right)
        error, log_total = actual.update_weights(left, right, log_z)
        assert [error, log_total] == pytest.approx(oracle.update_weights(left, right, log_z), abs=1e-12)
        assert log_total == pytest.approx(expected_log_total, abs=1e-12)
        assert torch.equal(actual.weights.margins.cpu(), expected_margins)
        quantized_weights = actual.weights.quantized_weights.cpu().double()
        torch.testing.assert_close(quantized_weights, oracle.weights.quantized_weights.double(), rtol=1e-12, atol=1)

        split, expected = actual.find_best_split(), oracle.find_best_split()
        assert (split.scan, split.position) == (expected.scan, expected.position)
        if actual.index.scan_directions[expected.scan] == BY_MEAN and expected.position:
            assert split.category_words == expected.category_words
        assert np.exp(split.log_fractions) == pytest.approx(np.exp(expected.log_fractions), rel=1e-11, abs=1e-16)
        if target.name != "reference":
            assert_screening_is_valid(target, actual, oracle)


def compare_three_rounds(target, x, y, sample_weights, categorical, bin_count):
    """Assert that the splits match the reference's, and return their scan directions and the logs of their errors."""
    actual, oracle = create_harnesses(target, x, y, sample_weights, criteria.score_gini, categorical, bin_count)
    directions, log_errors = [], []
    for leaf_value in 0, 0.4, -0.3:
        *_, log_z = compute_expected_update(oracle, leaf_value, -leaf_value)
        actual.update_weights(leaf_value, -leaf_value, log_z)
        oracle.update_weights(leaf_value, -leaf_value, log_z)
        assert torch.equal(actual.weights.margins.cpu(), oracle.weights.margins)

        split, expected = actual.find_best_split(), oracle.find_best_split()
        assert (split.scan, split.position) == (expected.scan, expected.position)
        assert split.log_fractions == pytest.approx(expected.log_fractions, abs=1e-9)
        direction = int(actual.index.scan_directions[expected.scan])
        if direction == BY_MEAN:
            assert split.category_words == expected.category_words
        directions.append(direction)
        log_errors.append(np.logaddexp(min(expected.log_fractions[:2]), min(expected.log_fractions[2:])))
    return directions, log_errors


@pytest.mark.bounds_check
@pytest.mark.parametrize(("category_count", "bin_count"), [(40, 64), (255, 256)])
def test_category_set_can_span_several_words(target, category_count, bin_count):
    rng = np.random.default_rng(4)
    x, y = tables.make_many_categories(rng, 500, 2, category_count)
    directions, _ = compare_three_rounds(target, x, y, rng.random(500) + 0.01, [0], bin_count)
    assert directions[0] == BY_MEAN


@pytest.mark.bounds_check
@pytest.mark.parametrize("is_categorical", [False, True])
def test_tiny_error_is_accurate_in_any_scan_direction(target, is_categorical):
    values = np.append(np.arange(60), [np.nan] * 10)
    if is_categorical:
        values %= 12
        y = values % 3 > 0
    else:
        y = values > 20
    mislabeled_rows = [0, 23, 65]
    y[mislabeled_rows] = ~y[mislabeled_rows]
    sample_weights = np.ones(70)
    sample_weights[mislabeled_rows] = 1e-30, 2e-30, 3e-30
    categorical = [0] if is_categorical else []
    directions, log_errors = compare_three_rounds(target, values[:, None], y, sample_weights, categorical, 16)
    assert ASCENDING not in directions
    assert all(-80 < log_error < -60 for log_error in log_errors)


@pytest.mark.parametrize(("algorithm", "criterion"), [("discrete", "error"), ("real", "gini")])
def test_screening_excludes_most_bins(algorithm, criterion):
    x, y = map(torch.from_numpy, tables.make_gaussian(np.random.default_rng(2), 20_000, 20))
    loop = create_boosting_loop(AdaBoost(algorithm=algorithm, criterion=criterion), x, y)
    loop.run(30)
    screening = loop.grower.engine.state.screening
    assert (screening.score_bounds >= screening.scan_max_scores.max()).mean() < 0.05
