"""A fit's peak memory beyond its input, in bytes a cell. On the CPU it needs Linux."""

import ctypes
import multiprocessing
import re
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks import timing, workloads
from benchmarks.results import BenchmarkOptions, Comparison, Measurement
from torchboost import AdaBoost

TABLES = ["100000x50", "100000x50:float64", "1000000x100", "20000x2000", "1000000x10"]
MODELS = {"two-class stumps": (1, True), "trees of depth 6": (6, True), "the same, `exact=False`": (6, False)}


def read_memory_status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def reset_peak() -> int:
    """Returns the memory in use now."""
    ctypes.CDLL(None).malloc_trim(0)  # or a fit would reuse freed memory, uncounted
    Path("/proc/self/clear_refs").write_text("5")
    return read_memory_status("VmRSS")


def measure_bytes_per_cell(name: str, device: str, depth: int, exact: bool) -> float:
    x, y, *_ = workloads.load(name, device)
    AdaBoost(20, depth=depth, exact=exact).fit(
        x[: 300_000 // x.shape[1]], y[: 300_000 // x.shape[1]]
    )  # loads the kernels
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    else:
        before = reset_peak()
    AdaBoost(20, depth=depth, exact=exact).fit(x, y)
    return (
        (torch.cuda.max_memory_allocated() if device == "cuda" else read_memory_status("VmHWM")) - before
    ) / x.numel()


def measure_peaks(options: BenchmarkOptions) -> Iterator[Comparison]:
    """A fit's peak memory beyond its input, in bytes a cell."""
    for name in options.tables or TABLES:
        ours, feature_count = {}, int(name.partition(":")[0].split("x")[1])
        for title, (depth, exact) in MODELS.items():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                peak = timing.round_measurement(
                    pool.apply(measure_bytes_per_cell, (name, options.device, depth, exact))
                )
            ours[title] = Measurement(
                [peak], group=None if feature_count < 50 else "memory" if exact else "binned memory"
            )
        yield Comparison(name, ours)
