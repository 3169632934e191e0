"""The kernels that grow trees, against the reference backend."""

import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import torch

from tests.support import tables
from tests.support.processes import run_python
from tests.support.tables import make_many_categories
from torchboost import kernels
from torchboost.distributed import SINGLE_PROCESS
from torchboost.kernels import cpu, reference
from torchboost.kernels.buffers import create_buffers
from torchboost.kernels.criteria import CLASS_CRITERIA, NEWTON, SIGNED_CRITERIA, Criterion
from torchboost.kernels.reference.gradients import store_gradients
from torchboost.learners.rows import FeatureMatrix, WeightedRows
from torchboost.learners.tree_grower import SamplingConfig, TreeConstraints, TreeGrower, TreeObjective

ON_CUDA = pytest.param("cuda", marks=pytest.mark.slow)
on_compiled_backends = pytest.mark.parametrize("target", ["cpu", ON_CUDA], indirect=True)
on_triton = pytest.mark.parametrize("target", [ON_CUDA], indirect=True)
on_numba = pytest.mark.parametrize("target", ["cpu"], indirect=True)


class Case(NamedTuple):
    criterion: Criterion = NEWTON
    outputs: int = 1
    by_class: bool = False
    kind: object = tables.make_gaussian
    rows: int = 90
    features: int = 2
    shape: TreeConstraints = TreeConstraints(depth=3, max_leaves=None, min_leaf_rows=1, exact=True)
    sampling: SamplingConfig = SamplingConfig()
    weights: str = "random"  # or "equal", so that many splits tie; "integer", as row counts; or "extreme"
    categories: int = 0  # if any, the table is `make_many_categories`
    outlier: float = 1.0  # a factor on the first row's gradient
    tree_count: int = 1

    def constrain(self, **changes):
        return self._replace(shape=replace(self.shape, **changes))


CASES = {
    "newton": Case(),
    "newton, outputs": Case(outputs=3, kind=tables.make_mostly_zero).constrain(depth=2),
    "many outputs": Case(outputs=11, rows=60, features=1, tree_count=2).constrain(depth=1),
    **{f"sign, {name}": Case(item, kind=tables.make_adjacent_floats) for name, item in SIGNED_CRITERIA.items()},
    "sign, outputs": Case(SIGNED_CRITERIA["entropy"], outputs=3).constrain(depth=2),
    **{
        f"class, {name}": Case(item, outputs=3, by_class=True).constrain(depth=2)
        for name, item in CLASS_CRITERIA.items()
    },
    "ties": Case(SIGNED_CRITERIA["error"], kind=tables.make_mirrored, weights="equal"),
    "ties, class": Case(
        CLASS_CRITERIA["gini"], outputs=3, by_class=True, kind=tables.make_low_cardinality, weights="equal"
    ),
    "integers": Case(kind=tables.make_timestamps),
    "sampled rows": Case(kind=tables.make_heavy_tailed, sampling=SamplingConfig(row_share=0.6), tree_count=2),
    "sampled features": Case(features=19, sampling=SamplingConfig(feature_share=0.2), tree_count=2).constrain(depth=2),
    "large leaves": Case(weights="integer", sampling=SamplingConfig(row_share=0.8)).constrain(min_leaf_rows=12),
    "row counts": Case(weights="integer").constrain(depth=2),
    "extreme weights": Case(weights="extreme"),
    "outlier": Case(outlier=1e9),
    "few leaves": Case(features=1).constrain(depth=6, max_leaves=6),
    "long bins": Case(rows=600, features=1, kind=tables.make_adjacent_floats).constrain(depth=2),
    "missing": Case(kind=tables.make_missing, sampling=SamplingConfig(row_share=0.8)),
    "missing, outputs": Case(outputs=3, kind=tables.make_adjacent_missing, features=3).constrain(depth=2),
    "missing, class": Case(CLASS_CRITERIA["gini"], outputs=3, by_class=True, kind=tables.make_missing).constrain(
        depth=2
    ),
    "categories": Case(kind=tables.make_categorical, features=3, sampling=SamplingConfig(row_share=0.7)),
    "categories, sign": Case(SIGNED_CRITERIA["error"], kind=tables.make_categorical, weights="equal").constrain(
        depth=2
    ),
    "categories, outputs": Case(outputs=3, kind=tables.make_categorical, features=1).constrain(
        depth=2, min_leaf_rows=5
    ),
    "categories, class": Case(CLASS_CRITERIA["gini"], outputs=4, by_class=True, kind=tables.make_categorical).constrain(
        depth=2
    ),
    "255 categories": Case(categories=255, rows=500).constrain(depth=2),
}


def create_grower(case, device, seed):
    """On a case's table, with gradients and hessians that follow from the seed."""
    rng, size = np.random.default_rng(seed), (case.rows, case.features)
    x, _ = make_many_categories(rng, *size, case.categories) if case.categories else case.kind(rng, *size)
    ranks = x.argsort(0).argsort(0) / case.rows
    signal = np.sin(7 * ranks[:, 0]) + 2 * ranks[:, -1] + 0.5 * rng.standard_normal(case.rows)
    labels = signal.argsort().argsort() * (case.outputs + (not case.by_class)) // case.rows
    hessians = rng.random((1 if case.by_class else case.outputs, case.rows)) ** (0 if case.weights == "equal" else 3)
    if case.criterion is NEWTON:
        gradients = signal - 1 + rng.standard_normal(hessians.shape)
        gradients[:, 0] *= case.outlier
    else:
        gradients = hessians * np.where(case.by_class | (labels == np.arange(len(hessians))[:, None]), 1, -1)
    weights = {"integer": rng.integers(1, 4, case.rows) * 1.0, "extreme": 10 ** rng.uniform(-30, 0, case.rows)}

    def put(array):
        return None if array is None else torch.as_tensor(array, device=device)

    rows = WeightedRows(put(labels % case.outputs * 1.0), 0, put(weights.get(case.weights)), sort_by_class=False)
    buffers = create_buffers(
        rows.get_targets(), rows.sample_weights, torch.zeros(case.outputs).double(), case.by_class, 0.0
    )
    store_gradients(buffers, put(hessians), put(hessians), put(gradients))
    categorical = (0,) if case.categories else tuple(tables.get_categorical_features(case.kind, case.features))
    table, penalty = FeatureMatrix(put(x), categorical, SINGLE_PROCESS), 0.3 * (case.criterion is NEWTON)
    return TreeGrower(
        table, rows, buffers, TreeObjective(case.criterion, penalty, False, False), case.shape, case.sampling
    )


def grow_trees(case, device, seed=0):
    """The trees, with their leaves' gradients as values; and each tree's leaf hessians and leaf for each row."""
    grower, details = create_grower(case, device, seed), []

    def run_round():
        leaves = grower.grow()
        leaves.values.copy_(leaves.gradients)
        details.append((leaves.hessians[: int(leaves.leaf_count)].clone(), leaves.get_leaf_of_row()))
        return torch.zeros(1), *grower.record_learner(leaves.values)

    return grower.collect_learners(grower.run_rounds(run_round, 0, case.tree_count)), details


def assert_same_trees(case, target, monkeypatch, seed=0, oracle=reference):
    trees, details = grow_trees(case, target.device, seed)
    monkeypatch.setattr(kernels, "get_backend", lambda device: oracle)
    expected_trees, expected_details = grow_trees(case, torch.device("cpu"), seed)
    assert len(trees.feature) > case.tree_count
    torch.testing.assert_close(trees.gain, expected_trees.gain, rtol=1e-6, atol=1e-12 * float(trees.gain.max()))
    torch.testing.assert_close(trees._replace(gain=expected_trees.gain), expected_trees, rtol=0, atol=0)
    torch.testing.assert_close(details, expected_details, rtol=0, atol=0, check_device=False)


@on_compiled_backends
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_every_split_matches_the_reference(target, name, exact, monkeypatch):
    assert_same_trees(CASES[name].constrain(exact=exact), target, monkeypatch, seed=list(CASES).index(name))


@on_numba
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("name", ["newton", "newton, outputs", "class, gini", "large leaves"])
def test_sparse_splits_match_the_reference(target, name, exact, set_thread_count, monkeypatch):
    set_thread_count(2)
    case = CASES[name]._replace(kind=tables.make_sparse, rows=300, features=70).constrain(exact=exact)
    assert len(create_grower(case, target.device, 0).engine.state.row_codes.cells)
    assert_same_trees(case, target, monkeypatch)


@pytest.mark.bounds_check
@on_numba
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("name", ["newton", "ties, class", "large leaves", "few leaves", "missing", "missing, outputs"])
def test_screening_keeps_the_best_split_among_many_features_and_bins(target, name, exact, monkeypatch):
    assert_same_trees(CASES[name]._replace(rows=1500, features=18).constrain(depth=3, exact=exact), target, monkeypatch)


@pytest.mark.slow
@on_numba
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("kind", [tables.make_missing, tables.make_sparse])
def test_threads_share_the_rows_of_large_nodes(target, kind, exact, set_thread_count, monkeypatch):
    set_thread_count(3)
    assert_same_trees(Case(kind=kind, rows=40_000, features=33).constrain(depth=2, exact=exact), target, monkeypatch)


@on_compiled_backends
@pytest.mark.parametrize("exact", [True, False])
def test_deep_levels_are_searched_in_batches_without_subtraction(target, exact, monkeypatch):
    engine = f"torchboost.kernels.{target.name}.trees.engine"
    monkeypatch.setattr(f"{engine}.MAX_HISTOGRAM_BYTES", 20_000 if exact else 5000)
    monkeypatch.setattr(f"{engine}.MAX_FIXED_BATCHES", 2, raising=False)
    assert_same_trees(Case(rows=60, features=1, tree_count=2).constrain(depth=5, exact=exact), target, monkeypatch)


@on_compiled_backends
def test_a_table_too_large_to_pack_gets_wide_channels(target, monkeypatch):
    monkeypatch.setattr("torchboost.kernels.tree_tables.MAX_PACKED_CELLS", 50)
    case = Case().constrain(exact=False)
    assert not create_grower(case, target.device, 0).inputs.layout.is_packed
    assert_same_trees(case, target, monkeypatch)


@on_compiled_backends
@pytest.mark.parametrize("quantile", [0.5, 0.1, 0.999])
@pytest.mark.parametrize("group_count", [1, 7])
def test_quantiles_minimize_the_pinball_loss(target, quantile, group_count):
    rng = np.random.default_rng(group_count)
    for row_count, value_count in (1, 2), (9, 1000), (300, 4), (300, 1000):
        values, counts = rng.integers(0, value_count, row_count) / 3 - 1, rng.integers(0, 3, row_count)
        groups = rng.integers(0, group_count, row_count)
        samples = [values[groups == group].repeat(counts[groups == group]) for group in range(group_count)]
        expected = [np.quantile(item, quantile, method="averaged_inverted_cdf") if len(item) else 0 for item in samples]
        arguments = (
            target.to_tensor(values),
            target.to_tensor(counts << 40),
            target.to_tensor(groups) if group_count > 1 else None,
        )
        for backend in target.backend, reference:
            np.testing.assert_allclose(backend.compute_quantiles(*arguments, group_count, quantile).cpu(), expected)


@pytest.mark.slow
def test_every_tree_kernel_compiles_for_an_h100():
    engine = pytest.importorskip("torchboost.kernels.cuda.trees.engine")
    compiled = json.loads(run_python("-m", "tests.support.compile_trees_for_gpu", TRITON_INTERPRET="0").stdout)
    assert {kernel["name"] for kernel in compiled} >= {
        *("write_bin_codes", "copy_codes", "quantize_gradients", "build_histograms", "score_bins", "refine_bins"),
        *("choose_splits", "split_nodes", "partition_rows", "sum_leaves", "evaluate_leaf_formula", "evaluate_loss"),
        *("append_entry", "evaluate_stages", "write_leaves", "copy_values", "sum_step_functions", "sum_trees"),
    }
    # The compiler must neither copy a shared array nor repeat an addition. Wide channels have two loops.
    histogram_additions = 2 * engine.HISTOGRAM_TILE_ROWS * engine.GROUP_SIZE.value
    expected_additions = {
        "build_histograms": (histogram_additions, 2 * histogram_additions),
        "sum_leaves": (4 * engine.LEAF_BLOCK,),
    }
    for kernel in compiled:
        assert kernel["cubin_bytes"] > 0
        assert kernel["stack_bytes"] <= 256  # more would be a tile that has outgrown the registers
        assert kernel["float32_arithmetic"] == []
        if kernel["name"] in expected_additions:
            assert kernel["shared_arrays"] == 1
            assert kernel["shared_atomics"] in expected_additions[kernel["name"]]


@pytest.mark.gpu
@on_triton
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_large_trees_are_those_of_the_cpu(target, name, exact, monkeypatch):
    case = CASES[name]._replace(rows=200_000, features=21).constrain(depth=9, exact=exact)
    assert_same_trees(case, target, monkeypatch, oracle=cpu)
