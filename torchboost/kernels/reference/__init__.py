"""The reference backend, in torch operations: the test oracle for the other two, and the fallback for other devices."""

from torchboost.kernels.reference.binning import assign_bins, build_index, choose_bin_count, sort_features
from torchboost.kernels.reference.gradients import compute_gradients, compute_quantiles, run_leaf_step
from torchboost.kernels.reference.predict import (
    compute_running_medians,
    create_step_sum,
    create_tree_median,
    create_tree_sum,
    track_stumps,
)
from torchboost.kernels.reference.stumps import StumpEngine
from torchboost.kernels.reference.trees import TreeEngine, choose_node_dtype

track_loss = None

__all__ = [
    "StumpEngine",
    "TreeEngine",
    "assign_bins",
    "build_index",
    "choose_bin_count",
    "choose_node_dtype",
    "compute_gradients",
    "compute_quantiles",
    "compute_running_medians",
    "create_step_sum",
    "create_tree_median",
    "create_tree_sum",
    "run_leaf_step",
    "sort_features",
    "track_loss",
    "track_stumps",
]
