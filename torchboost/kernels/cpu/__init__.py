"""The Numba backend, for tensors on the CPU. It implements `backend.Backend`."""

from torchboost.kernels.cpu.binning import assign_bins, sort_features
from torchboost.kernels.cpu.gradients import compute_gradients, run_leaf_step
from torchboost.kernels.cpu.predict.medians import compute_running_medians
from torchboost.kernels.cpu.predict.step_functions import create_step_sum
from torchboost.kernels.cpu.predict.stump_metrics import track_stumps
from torchboost.kernels.cpu.predict.trees import create_tree_median, create_tree_sum
from torchboost.kernels.cpu.quantiles import compute_quantiles
from torchboost.kernels.cpu.sorted_index import build_index, choose_bin_count
from torchboost.kernels.cpu.stumps.engine import StumpEngine
from torchboost.kernels.cpu.trees.engine import TreeEngine
from torchboost.kernels.reference import choose_node_dtype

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
