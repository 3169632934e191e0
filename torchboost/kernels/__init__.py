"""Loops over rows and bins, with one interface and three backends: reference (torch), CPU (Numba) and CUDA (Triton).

- `backend` defines the interface.
- `buffers`, `sorted_index`, `stump_tables`, `tree_tables` and `prediction_tables` define the arrays that it passes.
- `criteria`, `stump_formulas` and `tree_formulas` hold the arithmetic that all backends share; see `formulas`.
"""

import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import cast

import torch

from torchboost.kernels.backend import Backend, Loss
from torchboost.kernels.buffers import GradientBuffers


def get_backend(device: torch.device) -> Backend:
    """Return the fastest backend for tensors on `device`. Numba and Triton are imported on first use."""
    if device.type == "cpu":
        name = "cpu"
    elif device.type == "cuda" and check_triton():
        name = "cuda"
    else:
        name = "reference"
    return cast(Backend, import_module(f"{__name__}.{name}"))


def check_triton() -> bool:
    """Return whether Triton is installed, and warn if it is not."""
    is_installed = find_spec("triton") is not None
    if not is_installed:
        warnings.warn(
            "Triton is not installed, so on CUDA only the reference backend can run, which is slow and needs far more"
            " memory. Install Triton, or use the CPU, as device=auto does.",
            stacklevel=1,
        )
    return is_installed


def compute_gradients(loss: Loss, buffers: GradientBuffers[torch.Tensor]) -> None:
    """Call `Backend.compute_gradients` on the backend for the device of `buffers`."""
    get_backend(buffers.scores.device).compute_gradients(loss, buffers)
