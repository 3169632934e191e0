"""The Triton backend, for CUDA tensors. It implements `backend.Backend`, and runs on the CPU if TRITON_INTERPRET=1."""

from torchboost.kernels.cuda.binning import assign_bins
from torchboost.kernels.cuda.gradients import compute_gradients, run_leaf_step, track_loss
from torchboost.kernels.cuda.predict import create_step_sum, create_tree_median, create_tree_sum
from torchboost.kernels.cuda.sorted_index import build_index
from torchboost.kernels.cuda.stumps.engine import StumpEngine
from torchboost.kernels.cuda.trees.engine import TreeEngine, choose_node_dtype
from torchboost.kernels.reference import (
    choose_bin_count,
    compute_quantiles,
    compute_running_medians,
    sort_features,
    track_stumps,
)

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
