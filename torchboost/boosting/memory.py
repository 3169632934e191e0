"""Adds an estimate of a fit's memory requirement to out-of-memory errors."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from torchboost.boosting.params import Settings
from torchboost.learners.rows import get_output_count

# Approximate sizes. A cell needs a float32 value, an entry in the sorted index, and scratch space for sorting.
BYTES_PER_CELL = 4 + 5 + 3
BYTES_PER_ROW = 48
BYTES_PER_ROW_AND_OUTPUT = 88
CPU_HISTOGRAM_BYTES = 2**29
CUDA_HISTOGRAM_BYTES = 2**31


@contextmanager
def explain_out_of_memory(
    settings: Settings, device: torch.device, shape: tuple[int, int], class_count: int
) -> Iterator[None]:
    """Re-raise an out-of-memory error with the requirement of a fit on (rows, features) `shape`, and the remedies."""
    try:
        yield
    except (torch.OutOfMemoryError, MemoryError) as error:
        error_type = MemoryError if isinstance(error, MemoryError) else torch.OutOfMemoryError
        raise error_type(format_memory_message(settings, device, shape, class_count)) from error


def format_memory_message(settings: Settings, device: torch.device, shape: tuple[int, int], class_count: int) -> str:
    row_count, feature_count = shape
    output_count = get_output_count(class_count)
    row_bytes = BYTES_PER_CELL * feature_count + BYTES_PER_ROW + BYTES_PER_ROW_AND_OUTPUT * output_count
    required_bytes = row_count * row_bytes
    if settings.depth > 1:
        required_bytes += CUDA_HISTOGRAM_BYTES if device.type == "cuda" else CPU_HISTOGRAM_BYTES
    learner_clause = ", and more for the custom learners" if settings.learner else ""
    capacity = ""
    alternative = "on a machine with more memory"
    if device.type == "cuda":
        free_bytes, total_bytes = torch.cuda.mem_get_info(device)
        capacity = f" The GPU has {format_gigabytes(total_bytes)}, of which {format_gigabytes(free_bytes)} is free now."
        alternative = "on the CPU"
    return (
        f"Out of memory on {device}: a fit of {row_count:,} rows and {feature_count:,} features needs about"
        f" {format_gigabytes(required_bytes)}, including x as float32{learner_clause}.{capacity} Free other memory,"
        f" pass fewer rows ({row_bytes:,} bytes each) or features, or fit {alternative}."
    )


def format_gigabytes(byte_count: int) -> str:
    return f"{byte_count / 1e9:.3g} GB"
