"""Bins features with torch's sort: by building a `SortedIndex`, or by comparing values with given thresholds."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchboost.kernels.sorted_index import MAX_BINS, ROW_MASK, TIED_FLAG, Binning, SortedIndex, create_sorted_index

# Sorting takes about 40 bytes per cell, so the features are sorted in chunks, unless kernel launches would dominate.
FEATURE_CHUNK_COUNT = 16
MIN_CHUNK_CELLS = 2**18


def sort_features(values: Tensor) -> Tensor:
    return canonicalize_nans(values).sort(dim=1).values


def assign_bins(x: Tensor, rows: Tensor, thresholds: Tensor, missing_bins: Tensor) -> Tensor:
    codes = x.new_empty(x.shape[1], len(rows), dtype=torch.uint8)
    for feature in range(x.shape[1]):
        values = x[rows, feature].to(thresholds.dtype)
        bins = torch.searchsorted(thresholds[feature], values)
        codes[feature] = torch.where(values.isnan(), missing_bins[feature], bins)
    return codes


def choose_bin_count(row_count: int) -> int:
    return MAX_BINS


def build_index(x: Tensor, rows: Tensor, binning: Binning) -> SortedIndex[Tensor]:
    """For stumps, `SortedIndex.codes` has all features in one group."""
    row_count, feature_count = len(rows), x.shape[1]
    bin_count = len(binning.quantile_positions)
    chunks = get_feature_chunks(row_count, feature_count)
    order = x.new_empty(feature_count, row_count, dtype=torch.int32)
    starts = x.new_zeros(feature_count, bin_count + 1, dtype=torch.int32)
    has_multiple_values = x.new_empty(feature_count, bin_count, dtype=torch.bool)
    missing_counts = x.new_empty(feature_count, dtype=torch.int64)
    for chunk in chunks:
        order[chunk], missing_counts[chunk] = sort_rows(x[:, chunk], rows)
        chunk_binning = binning._replace(categorical=binning.categorical[chunk])
        quantile_positions = adjust_quantile_positions(order[chunk], missing_counts[chunk], chunk_binning)
        starts[chunk, 1:], has_multiple_values[chunk] = divide_into_bins(order[chunk], quantile_positions)

    codes = x.new_zeros(1, row_count, feature_count, dtype=torch.uint8)
    positions = torch.arange(row_count, dtype=torch.int32, device=x.device)
    for chunk in chunks:
        ends = starts[chunk, 1:].contiguous()
        sorted_codes = torch.searchsorted(ends, positions.repeat(len(ends), 1), right=True, out_int32=True).byte()
        sorted_rows = (order[chunk] & ROW_MASK).long()
        codes[0, :, chunk] = torch.empty_like(sorted_codes).scatter_(1, sorted_rows, sorted_codes).T
    if binning.for_trees:
        codes = codes.permute(2, 1, 0)
    return create_sorted_index(binning, order, starts, has_multiple_values, codes, missing_counts)


def get_feature_chunks(row_count: int, feature_count: int) -> list[slice]:
    size = max(1, feature_count // FEATURE_CHUNK_COUNT, MIN_CHUNK_CELLS // row_count)
    return [slice(start, min(start + size, feature_count)) for start in range(0, feature_count, size)]


def canonicalize_nans(values: Tensor) -> Tensor:
    """Clear the sign bit of each NaN in place. A radix sort would put a NaN with a sign bit first."""
    return values.masked_fill_(values.isnan(), torch.nan) if values.is_floating_point() else values


def sort_rows(x: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return `SortedIndex.order` and `missing_counts` for the features of `x`."""
    values = x[rows].T.to(torch.uint8 if x.dtype == torch.bool else x.dtype).contiguous()
    values, order = canonicalize_nans(values).sort(dim=1, stable=True)
    order = order.int()
    is_missing = values.isnan()
    is_tied = (values[:, :-1] == values[:, 1:]) | is_missing[:, :-1]
    order[:, :-1] |= is_tied.int() * TIED_FLAG
    return order, is_missing.sum(1)


def adjust_quantile_positions(order: Tensor, missing_counts: Tensor, binning: Binning) -> Tensor:
    """Return (features, bins) positions in `order` that allow for row counts, missing values and categories."""
    feature_count, row_count = order.shape
    positions = binning.quantile_positions
    present_counts = row_count - missing_counts[:, None]
    if len(binning.counts):
        cumulative_counts = binning.counts[order & ROW_MASK].cumsum(1)
        present_counts = cumulative_counts.gather(1, (present_counts - 1).clamp(min=0)) * (present_counts > 0)
    # Missing values take the last bin, and the other values are spread over the remaining bins.
    present_positions = rescale_positions(positions[:-1], positions[-2:-1] + 1, present_counts)
    with_missing = torch.cat([present_positions, positions[-1].expand(feature_count, 1)], 1)
    positions = torch.where(missing_counts[:, None] > 0, with_missing.clamp(min=0), positions)
    if len(binning.counts):
        positions = torch.searchsorted(cumulative_counts, positions, right=True)
    if binning.categorical.any():
        features = binning.categorical.nonzero()[:, 0].to(order.device)
        categories = torch.arange(positions.shape[1], device=order.device).repeat(len(features), 1)
        last_positions = torch.searchsorted((order[features] >= 0).cumsum(1), categories, right=True)
        positions[features] = last_positions.clamp(max=row_count - 1)
    return positions


def rescale_positions(positions: Tensor, old_total: Tensor, total: Tensor) -> Tensor:
    """Return ((positions + 1)·total − 1) // old_total. `total` is split at 16 bits, or the product could overflow."""
    high = (positions + 1) * (total >> 16)
    low = (positions + 1) * (total & 0xFFFF)
    return (high // old_total << 16) + ((high % old_total << 16) + low - 1) // old_total


def divide_into_bins(order: Tensor, quantile_positions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the end of each bin in `order`, and whether the bin has multiple values."""
    row_count = order.shape[1]
    ends_run = order >= 0
    ranks = ends_run.cumsum(1, dtype=torch.int32) - ends_run.int()
    ends = compute_bin_ends(*find_runs(ranks, quantile_positions), row_count)
    starts = pad(ends[:, :-1], (1, 0))
    return ends, ranks.gather(1, starts.clamp(max=row_count - 1)) < ranks.gather(1, (ends - 1).clamp(min=0))


def find_runs(keys: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the start and the end of the run of equal values around each position, in rows of sorted integers."""
    values = keys.gather(1, positions)
    return torch.searchsorted(keys, values), torch.searchsorted(keys, values, right=True)


def compute_bin_ends(run_starts: Tensor, run_ends: Tensor, row_count: int) -> Tensor:
    """End each bin after the run at its quantile position, and move the empty bins to the end.

    A run that covers several quantile positions also starts a bin. That bin has a single value, so an exact search
    never reads its rows.
    """
    is_repeated = pad(run_ends[:, :-1] == run_ends[:, 1:], (1, 1))
    ends = torch.where(is_repeated[:, 1:] & ~is_repeated[:, :-1], run_starts, run_ends)
    is_empty = ends == pad(ends[:, :-1], (1, 0))
    return ends.masked_fill(is_empty, row_count).sort(dim=1).values
