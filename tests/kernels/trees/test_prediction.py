"""The kernels that evaluate fitted trees and step functions, against the reference backend."""

import numpy as np
import pytest
import torch

from torchboost.kernels import cpu, reference
from torchboost.kernels.prediction_tables import PackedForest, PackedSteps
from torchboost.kernels.reference.predict import compute_weighted_median

ON_CUDA = pytest.param("cuda", marks=pytest.mark.slow)
on_compiled_backends = pytest.mark.parametrize("target", ["cpu", ON_CUDA], indirect=True)


@pytest.fixture
def target(target, monkeypatch):
    """In the interpreter, small inputs take every loop more than once."""
    if target.is_interpreted:
        monkeypatch.setattr("torchboost.kernels.cuda.predict.BLOCK_ROWS", 16)
        monkeypatch.setattr("torchboost.kernels.cuda.predict.BLOCK_OUTPUTS", 2)
    return target


def create_tied_table(rng, dtype, rows=37, features=5):
    """Few values, so that many equal a threshold. The integers are too close together for float64."""
    x = torch.from_numpy(rng.integers(0, 9, (rows, features)))
    return x + 2**60 if dtype == torch.int64 else (x * 11 / 3).to(dtype)


def add_missing_values(x):
    return x.masked_fill(torch.arange(x.numel()).view_as(x) % 7 == 0, torch.nan) if x.is_floating_point() else x


def apply_layout(x, layout):
    return {"rows": x, "columns": x.T.contiguous().T, "strided": x.repeat_interleave(3, 1)[:, ::3], "none": x[:0]}[
        layout
    ]


def create_random_forest(rng, x, output_count, depths):
    """Complete trees, except that node 2 is a leaf."""
    roots, child = [], []
    for depth in depths:
        roots.append(root := len(child))
        child += [root + (2 * k + 1 if k < 2**depth - 1 and k != 2 else k) for k in range(2 ** (depth + 1) - 1)]
    child = torch.tensor(child, dtype=torch.int32)
    feature, value_row = torch.from_numpy(rng.integers(0, x.shape[1], (2, len(child)), np.int32))
    threshold = torch.where(child == torch.arange(len(child)), x.max(), x[rng.integers(0, len(x), len(child)), feature])
    leaf_values = torch.from_numpy(rng.standard_normal((x.shape[1], output_count)))
    splits = child != torch.arange(len(child))
    missing_right, subset = (
        splits & torch.from_numpy(rng.random(len(child)) < 0.5),
        torch.where(splits, value_row % 3, 0) - 1,
    )
    subsets = torch.from_numpy(rng.integers(0, 256, (2, 32), np.uint8))
    conditions = (
        feature,
        threshold,
        missing_right,
        *((subset, subsets) if output_count < 3 else (subset.clamp(max=-1), subsets[:0])),
    )
    return PackedForest(torch.tensor(roots), torch.tensor(depths), *conditions, child, value_row, leaf_values)


for_each_input = pytest.mark.parametrize(
    ("dtype", "output_count", "layout"),
    [
        (torch.float32, 1, "rows"),
        (torch.float32, 5, "strided"),
        (torch.float64, 2, "columns"),
        (torch.int64, 1, "strided"),
        (torch.int64, 3, "rows"),
        (torch.float64, 3, "none"),
    ],
)


@on_compiled_backends
@for_each_input
@pytest.mark.parametrize("features", [[], [3, 0, 4]])
def test_step_functions_match_the_reference(target, dtype, output_count, layout, features):
    rng = np.random.default_rng(0)
    x = create_tied_table(rng, dtype)
    thresholds = [x[:count, feature].unique() for feature, count in zip(features, (1, 30, 0), strict=False)]
    thresholds[2:] = [(x.min() + torch.arange(200) * (0.2 if x.is_floating_point() else 1)).to(dtype)] * len(
        thresholds[2:]
    )  # searched
    bounds = torch.tensor([0, *map(len, thresholds)]).cumsum(0)
    bias, step_values = torch.from_numpy(
        rng.standard_normal((1 + 2 * len(thresholds) + bounds[-1], output_count))
    ).tensor_split([1])
    steps, x = (
        PackedSteps(bias[0], torch.tensor(features).long(), bounds, torch.cat([x[0, :0], *thresholds]), step_values),
        add_missing_values(x),
    )
    scores = target.backend.create_step_sum(PackedSteps(*map(target.to_tensor, steps)))(
        apply_layout(target.to_tensor(x), layout)
    )
    assert torch.equal(scores.cpu(), reference.create_step_sum(steps)(apply_layout(x, layout)))


@on_compiled_backends
@for_each_input
@pytest.mark.parametrize("trees", [range(6), range(1, 4), range(2, 2)])  # for both methods of the CPU
def test_trees_match_the_reference(target, dtype, output_count, layout, trees):
    rng = np.random.default_rng(0)
    x = create_tied_table(rng, dtype, 37 if target.is_interpreted else 300)
    forest, x = create_random_forest(rng, x, output_count, depths=[1, 4, 0, 2, 3, 5]), add_missing_values(x)
    bias = torch.from_numpy(rng.standard_normal(output_count))
    score = target.backend.create_tree_sum(PackedForest(*map(target.to_tensor, forest)))
    expected = reference.create_tree_sum(forest)(apply_layout(x, layout), trees, bias)
    assert torch.equal(score(apply_layout(target.to_tensor(x), layout), trees, target.to_tensor(bias)).cpu(), expected)


@pytest.mark.parametrize("rows", [0, 1, 300])  # one row is traversed, and 300 take several vectorized blocks
@pytest.mark.parametrize("estimator_weights", [[3], [1, 1], [2, 1, 1, 2, 2, 2], [5, 2**40, 7, 2**40 - 1, 1, 9]])
def test_the_median_of_trees_matches_the_reference(rows, estimator_weights):
    rng, estimator_weights = np.random.default_rng(0), torch.tensor(estimator_weights)
    x = create_tied_table(rng, torch.float32, 300)
    forest = create_random_forest(rng, x, 3, depths=[1, 4, 0, 2, 3, 5][: len(estimator_weights)])
    forest, x = forest._replace(leaf_values=forest.leaf_values[:, :1]), add_missing_values(x)[:rows]
    assert torch.equal(
        cpu.create_tree_median(forest, estimator_weights)(x), reference.create_tree_median(forest, estimator_weights)(x)
    )


@pytest.mark.parametrize("backend", [cpu, reference])
@pytest.mark.parametrize("skipped", [0, 1, 16, 17])
def test_running_medians_are_those_of_the_first_learners(backend, skipped):
    rng = np.random.default_rng(0)
    predictions, estimator_weights = (
        torch.from_numpy(rng.integers(0, 9, (40, 17)) / 2),
        torch.from_numpy(rng.integers(1, 4, 17)),
    )
    expected = torch.stack(
        [compute_weighted_median(predictions[:, :m], estimator_weights[:m])[:, 0] for m in range(1, 18)]
    )
    assert torch.equal(backend.compute_running_medians(predictions, estimator_weights, skipped), expected[skipped:])
