"""Measures time, and formats measurements as Markdown tables."""

import os
import platform
import statistics
import time
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

MIN_REPEATS = 3
MAX_REPEATS = 7
TARGET_SECONDS = 0.3  # in total, after which a function is not repeated beyond MIN_REPEATS
MAX_SECONDS = 6.0  # in total, after which it is not repeated at all


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def time_interleaved(functions: dict[Any, Callable[[], object]]) -> dict[Any, list[float]]:
    """Each function's times. The calls are interleaved, so that noise affects all functions alike."""
    times: dict[Any, list[float]] = {name: [] for name in functions}
    for repeat in range(MAX_REPEATS):
        for name, function in functions.items():
            if sum(times[name]) < (MAX_SECONDS if repeat < MIN_REPEATS else TARGET_SECONDS):
                time.sleep(0.02)  # lets the previous library's threads stop spinning
                times[name].append(round_measurement(measure_seconds(function)))
    return times


def round_measurement(value: float) -> float:
    return float(f"{value:.3g}")


def format_summary(values: list[float]) -> str:
    """The median and, of more than one, half the interquartile range as a fraction of it."""
    median = statistics.median(values)
    text = np.format_float_positional(round_measurement(median), trim="-")
    if len(values) == 1:
        return text
    low, _, high = statistics.quantiles(values, method="inclusive")
    return f"{text} ±{(high - low) / 2 / median:.0%}"


def format_row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def format_header(*titles: str) -> str:
    return f"{format_row(titles)}\n|{'---|' * len(titles)}"


def print_row(cells: Iterable[object]) -> None:
    print(format_row(cells), flush=True)


def print_header(*titles: str) -> None:
    print(f"\n{format_header(*titles)}")


def describe_machine(device: str, *libraries: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    processor = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    hardware = f"{torch.cuda.get_device_name()} beside {processor}" if device == "cuda" else processor
    names = "torch", "triton" if device == "cuda" else "numba", *libraries
    versions = ", ".join(f"{name} {import_module(name).__version__}" for name in names)
    cores = (
        f"{torch.get_num_threads()} threads on {os.cpu_count()} cores with {torch.backends.cpu.get_cpu_capability()}"
    )
    return f"{hardware}, {cores}; Python {platform.python_version()}, {versions}"
