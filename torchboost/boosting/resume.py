"""Checks that a resumed fit has the settings and the data that it began with.

A saved model holds no rows, so the data is compared by checksum: one for y, one for the weights and one per feature.
"""

import reprlib
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchboost.boosting.state import TRAIN, FitOrigin, FitProgress, FitResult, Stop
from torchboost.data.arrays import join_truncated
from torchboost.data.dataset import DatasetReader, EncodedDataset
from torchboost.data.schema import FeatureSchema
from torchboost.distributed import SINGLE_PROCESS, Communicator

DEFAULTS_VERSION = 3  # the last format version that changed the meaning of a setting of None
RESUME_REMEDY = "To resume, pass the settings and data that the fit began with; otherwise start a new fit."

# A checksum first sums the rows in interleaved groups, so it misses only a swap of rows within a group. The number of
# groups is chosen to give about this many partial sums over all columns.
PARTIAL_SUM_COUNT = 2**15
MIN_GROUP_COUNT = 31
# Rows of each group that are summed at a time: few enough for the CPU's cache, or enough for few GPU launches.
CPU_CHUNK_SIZE = 8
GPU_CHUNK_SIZE = 512
INTEGER_DTYPE_BY_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
HASH_MULTIPLIER = 0x1E3779B97F4A7C15


class ResumeState(NamedTuple):
    """The saved fit from which a new one resumes."""

    result: FitResult
    progress: FitProgress
    bias: Tensor  # the initial scores, on the CPU

    def validate_origin(self, current: FitOrigin, reader: DatasetReader) -> FitOrigin:
        """Return the origin of the saved fit. Raise a ValueError if `current` differs in more than its `rounds`."""
        saved = self.result.origin
        if saved is None:
            raise ValueError("This model is from a file of format version 1, which cannot be resumed; fit it again.")
        require_same_settings(saved, current.settings)
        require_same_columns(self.result.columns, reader.columns)
        require_same_rows(saved, TRAIN, current.checksums[TRAIN], reader.columns)
        if reader.labels != self.result.labels:
            raise ValueError(f"The labels in y have changed. {RESUME_REMEDY}")
        rounds = current.settings["rounds"]
        if rounds < self.progress.round_count:
            raise ValueError(
                f"rounds is {rounds}, but {self.progress.round_count} are done already; to resume, pass at least that"
                " many."
            )
        return saved

    def is_finished(self, rounds: int) -> bool:
        """Return whether the saved fit has no round left to run, now that its limit is `rounds`."""
        assert self.result.origin
        if self.result.stop == Stop.ROUNDS:
            return bool(rounds == self.result.origin.settings.get("rounds"))
        return self.result.stop != Stop.CALLER


def require_same_settings(origin: FitOrigin, settings: dict[str, Any]) -> None:
    ignored_names = {"rounds"}
    algorithms = {settings.get("algorithm"), origin.settings.get("algorithm")}
    if origin.defaults_version == 2 and algorithms == {None, "discrete"}:
        ignored_names.add("algorithm")  # version 2 saved its default as "discrete"
    for name, value in settings.items():
        saved_value = origin.settings.get(name)
        if isinstance(value, list) and isinstance(saved_value, list):  # a dict's items, whose order does not matter
            value, saved_value = dict(value), dict(saved_value)
        if name not in ignored_names and value != saved_value:
            raise ValueError(f"{name} is {value!r}, but the fit began with {saved_value!r}. {RESUME_REMEDY}")


def require_same_columns(saved: FeatureSchema, current: FeatureSchema) -> None:
    if current == saved:
        return
    if (current.features, current.names) != (saved.features, saved.names):
        actual, expected = (reprlib.repr(each.names) if each.names else each.features for each in (current, saved))
        raise ValueError(f"x has the features {actual}, but the fit began with {expected}. {RESUME_REMEDY}")
    for index in range(current.features):
        if (current.kinds[index], current.levels[index]) != (saved.kinds[index], saved.levels[index]):
            name = current.names[index] if current.names else index
            raise ValueError(f"Column {name!r} has changed its kind or categories. {RESUME_REMEDY}")


def require_same_rows(origin: FitOrigin, name: str, checksums: Tensor, columns: FeatureSchema) -> None:
    """Raise a ValueError unless `checksums` are those of the dataset that the fit began with under `name`."""
    if name not in origin.checksums:
        raise ValueError(f"The fit began without {name} rows. {RESUME_REMEDY}")
    saved = origin.checksums[name]
    if torch.equal(checksums, saved):
        return
    if checksums.shape != saved.shape or (checksums[0] != saved[0] and (checksums[2:] != saved[2:]).all()):
        raise ValueError(
            f"The {name} rows are not those that the fit began with, or not in their order. {RESUME_REMEDY}"
        )
    features = columns.names or range(columns.features)
    x_parts = [f"column {feature!r}" for feature in features] if len(checksums) == 2 + len(features) else ["x"]
    parts = zip(["y", "the weights", *x_parts], (checksums != saved).tolist(), strict=True)
    changed_parts = [part for part, has_changed in parts if has_changed]
    raise ValueError(f"The {name} rows have changed, in {join_truncated(changed_parts, 5)}. {RESUME_REMEDY}")


def compute_checksums(dataset: EncodedDataset, communicator: Communicator) -> Tensor:
    """Return int32 checksums of y, the weights and each feature, which do not depend on the device or the ranks.

    If a row of x is not a vector, all of x counts as one feature.
    """
    x, y, weights, local_rows = dataset
    x_checksums = compute_column_checksums(x.flatten(1), local_rows.start, len(y), communicator)
    if x.ndim != 2:
        x_checksums = x_checksums.sum(0, keepdim=True)
    y_checksum = compute_column_checksums(y[:, None], 0, len(y), SINGLE_PROCESS)
    if weights is None:
        weight_checksum = torch.zeros_like(y_checksum)
    else:
        weight_checksum = compute_column_checksums(weights[:, None], 0, len(y), SINGLE_PROCESS)
    return torch.cat([y_checksum, weight_checksum, x_checksums]).int().cpu()


def compute_column_checksums(shard: Tensor, first_row: int, row_count: int, communicator: Communicator) -> Tensor:
    """Return an int64 checksum of each column of a matrix, of which this rank's `shard` starts at `first_row`."""
    bits = shard.view(INTEGER_DTYPE_BY_SIZE[shard.dtype.itemsize])
    column_count = bits.shape[1]
    group_count = min(row_count, max(MIN_GROUP_COUNT, PARTIAL_SUM_COUNT // column_count) | 1)
    sums = bits.new_zeros(group_count, column_count)
    shift = 4 * bits.dtype.itemsize - 1
    for chunk in bits.split(group_count * (CPU_CHUNK_SIZE if bits.is_cpu else GPU_CHUNK_SIZE)):
        mixed = (chunk >> shift).bitwise_xor_(chunk)  # without mixing, two changes of sign would cancel
        rows_per_group, remainder = divmod(len(chunk), group_count)
        divisible_count = len(chunk) - remainder
        if rows_per_group:
            sums += mixed[:divisible_count].unflatten(0, (rows_per_group, group_count)).sum(0, dtype=bits.dtype)
        sums[:remainder] += mixed[divisible_count:]
    if communicator.size > 1:
        sums = communicator.all_gather(sums.roll(first_row, 0)).sum(0, dtype=bits.dtype)
    multipliers = (2 * torch.arange(group_count, device=sums.device) + 1) * HASH_MULTIPLIER
    totals = (sums * multipliers[:, None]).sum(0)
    return totals ^ (totals >> 32)
