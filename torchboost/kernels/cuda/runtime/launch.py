"""Compiles Triton kernels and formulas, and launches kernels directly or as a CUDA graph.

`launch` binds a kernel's parameters BY NAME from a dictionary. A kernel parameter must therefore be renamed together
with its dictionary key, which is often the field of a named tuple.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl

from torchboost.kernels.formulas import Formula, translate_formula

WARP_SIZE = 32
INTERPRETER_PROCESSOR_COUNT = 4
# With fused multiply-adds, two kernels could round the same split score differently.
COMPILE_OPTIONS = {"enable_fp_fusion": False}


def kernel(function: Callable[..., None]) -> Any:
    """Apply `triton.jit`, without specializing on whether each `int` parameter is 1 or a multiple of 16."""
    integer_parameters = [name for name, annotation in function.__annotations__.items() if annotation is int]
    return triton.jit(function, do_not_specialize=integer_parameters)


@cache
def compile_formula(formula: Formula) -> Any:
    """Return `formula` as a Triton function that kernels can call."""
    return translate_formula(formula, tl, triton.jit, tl.constexpr)


def launch(
    kernel: Any, grid: tuple[int, ...], arguments: dict[str, Any], warp_count: int, device: torch.device
) -> None:
    """Launch `kernel` with the entries of `arguments` that its parameters name. Other entries are ignored."""
    with torch.cuda.device(device if device.type == "cuda" else -1):
        kernel[grid](*(arguments[name] for name in kernel.arg_names), **get_options(arguments, warp_count))


def get_options(arguments: dict[str, Any], warp_count: int) -> dict[str, Any]:
    """Return Triton's launch options. `arguments` may set `max_registers` per thread, to increase occupancy."""
    return COMPILE_OPTIONS | {"num_warps": warp_count, "maxnreg": arguments.get("max_registers")}


def get_processor_count(device: torch.device) -> int:
    """Return the number of streaming multiprocessors of `device`."""
    if device.type != "cuda":
        return INTERPRETER_PROCESSOR_COUNT
    return torch.cuda.get_device_properties(device).multi_processor_count


def capture_graph(function: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Capture the launches of `function` in a CUDA graph, without running them. Return a function that replays it."""
    if device.type != "cuda":  # Triton's interpreter has no graphs
        return function
    graph = torch.cuda.CUDAGraph()
    # `torch.cuda.graph` would first synchronize and empty the allocator's cache, which takes longer than a small fit.
    with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device)), disable_garbage_collection():
        graph.capture_begin(capture_error_mode="thread_local")  # other threads, such as a data loader's, can continue
        try:
            function()
        finally:
            graph.capture_end()
    return graph.replay


@contextmanager
def disable_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector in this context. Freeing an older graph during a capture would invalidate it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
