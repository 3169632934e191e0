"""Compiles the Triton tree and prediction kernels for an H100, as `compile_for_gpu` does for the stump kernels."""

import numpy as np
import torch

from tests.support import tables
from tests.support.backends import create_boosting_loop
from tests.support.compile_for_gpu import install_mock_h100, print_compiled_kernels
from torchboost import AdaBoost, GradientBoosting
from torchboost.boosting.losses import get_log_loss
from torchboost.kernels import cuda
from torchboost.kernels.buffers import create_buffers
from torchboost.kernels.cuda.binning import transpose
from torchboost.kernels.cuda.trees import engine
from torchboost.kernels.prediction_tables import PackedForest, PackedSteps


def compile_round(model, generator, class_count, is_weighted=False):
    rng = np.random.default_rng(0)
    x, y = generator(rng, 2000, 5)
    y = tables.split_into_classes(rng, x, y, class_count) if class_count else y + rng.standard_normal(len(y))
    weights = rng.integers(1, 4, len(y)) if is_weighted else None
    loop = create_boosting_loop(model, x, y, weights, categorical=tables.get_categorical_features(generator, 5))
    loop.grower.workspace.node_of_row.zero_()  # no kernel initializes it, and torch uses it as an index
    loop.grower.workspace.nodes.zero_()
    loop.grower.recorder.run(loop.run_round, 0, 1)
    return loop


def compile_prediction(row_count, feature_count, output_count, dtype):
    x = torch.zeros(row_count, feature_count, dtype=dtype)
    leaf_values = torch.zeros(2, output_count).double()
    indices = torch.zeros(feature_count + 1).long()
    cuda.create_step_sum(PackedSteps(leaf_values[0], indices[:-1], indices, x[0], leaf_values))(x)
    for subsets in torch.zeros(1, 32, dtype=torch.uint8).tensor_split([0]):  # without and with a categorical split
        conditions = indices.int(), x[0], indices.bool(), indices.int(), subsets
        forest = PackedForest(indices, indices, *conditions, indices.int(), indices.int(), leaf_values)
        cuda.create_tree_sum(forest)(x, range(1), leaf_values[0])
    buffers = create_buffers(torch.zeros(row_count).double(), leaf_values[0, :0], leaf_values[0], False, 0.0)
    cuda.track_loss(x, forest, get_log_loss(max(2, output_count)), buffers, indices.double())
    transpose(x)


def main():
    install_mock_h100()

    engine.supports_shared_atomics = lambda device: True

    loop = compile_round(GradientBoosting(exact=False, depth=6, max_leaves=None), tables.make_gaussian, 2)
    loop.grower.engine.split_nodes(0)
    compile_round(
        GradientBoosting(exact=False, row_share=0.5, min_leaf_rows=3), tables.make_categorical, 12, is_weighted=True
    )
    compile_round(GradientBoosting(loss="huber", exact=True), tables.make_categorical, 0)
    compile_round(AdaBoost(algorithm="discrete", criterion="error"), tables.make_missing, 5)
    compile_round(AdaBoost(algorithm="real", criterion="entropy", depth=3), tables.make_timestamps, 3)
    engine.MIN_LONG_SCAN_ROWS = 0
    compile_round(AdaBoost(depth=2), tables.make_gaussian, 2)
    compile_prediction(1, 1, 1, torch.float64)
    compile_prediction(32, 16, 32, torch.int64)
    compile_prediction(1000, 3, 3, torch.float32)
    print_compiled_kernels()


if __name__ == "__main__":
    main()
