"""Assigns each training value to one of at most 256 bins of its feature.

`build_sorted_index` sorts every row, which the stump engine and an exact tree search require. `bin_rows` builds the
tree engine's `BinnedMatrix`, from that index if the search is exact, and otherwise from the quantiles of a sample.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchboost import kernels
from torchboost.kernels.reference.binning import compute_bin_ends, find_runs
from torchboost.kernels.sorted_index import MAX_BINS, Binning, SortedIndex, count_used_bins
from torchboost.kernels.tree_formulas import hash_integers
from torchboost.kernels.tree_tables import NO_BIN, BinnedMatrix
from torchboost.learners.rows import WeightedRows
from torchboost.learners.thresholds import INT64, compute_midpoints, round_thresholds, to_working_dtype

MAX_INDEX_BINS = MAX_BINS  # of a sorted index, unless a categorical feature needs more
SAMPLE_SIZE = 2**16
CPU_CHUNK_CELLS = 2**18  # few enough to stay in the cache
GPU_CHUNK_CELLS = 2**26  # enough to amortize kernel launches
TAPER_FRACTION = 0.125  # of the bins at each end of a feature, whose sizes rise linearly to the full size


class BinnedRows(NamedTuple):
    """A binned matrix, and what is needed to convert its splits back to feature values."""

    matrix: BinnedMatrix
    x: Tensor  # the input, which is read and not copied
    indices: Tensor  # each binned row's index in `x`
    boundaries: Tensor | None  # (features, bins − 1, 2): the sample's values on both sides of each bin's end

    def get_neighbors(self, features: Tensor, neighbors: Tensor) -> Tensor:
        """Return the (splits, 2) values around some thresholds on the CPU, from those columns of the node table."""
        features, neighbors = features.to(self.x.device), neighbors.to(self.x.device)
        if self.boundaries is None:
            return self.x[self.indices[neighbors], features[:, None]].cpu()
        return self.boundaries[features, neighbors[:, 0]].cpu()


def bin_rows(x: Tensor, categorical: tuple[int, ...], rows: WeightedRows, exact: bool) -> BinnedRows:
    """Bin the `rows` of `x` for a tree engine. `x` and `categorical` are as in `FeatureMatrix`."""
    is_categorical = create_categorical_mask(x.shape[1], categorical).to(x.device)
    if exact:
        index = build_sorted_index(x, categorical, rows, exact, for_trees=True)
        bin_counts = count_used_bins(index)
        missing_bins = torch.where(index.missing_counts > 0, bin_counts - 1, NO_BIN)
        codes = index.codes[:, :, 0].contiguous()
        sorted_tables = index.order, index.starts, index.has_multiple_values
        matrix = BinnedMatrix(codes, bin_counts, missing_bins, is_categorical, *sorted_tables)
        return BinnedRows(matrix, x, rows.indices, None)

    backend = kernels.get_backend(x.device)
    sample_indices, extremes = draw_sample(x, rows)
    chunk_features = max(1, get_chunk_cells(x) // len(sample_indices))
    chunks = []
    for start in range(0, x.shape[1], chunk_features):
        features = slice(start, start + chunk_features)
        sample = to_working_dtype(x[:, features].index_select(0, sample_indices))
        values = backend.sort_features(torch.cat([sample.T, extremes[:, features].T], 1).contiguous())
        chunks.append(find_boundaries(list_categories(values, is_categorical[features]) if categorical else values))
    boundaries, bin_counts, missing_bins = map(torch.cat, zip(*chunks, strict=True))
    thresholds = round_thresholds(boundaries.dtype, *compute_midpoints(*boundaries.unbind(2)))
    is_unused = torch.arange(1, MAX_BINS, device=x.device) >= bin_counts[:, None]
    thresholds.masked_fill_(is_unused, torch.inf if thresholds.is_floating_point() else INT64.max)
    codes = backend.assign_bins(x, rows.indices, thresholds, missing_bins)
    no_order = codes.new_empty(0, 1, dtype=torch.int32)
    no_flags = codes.new_empty(0, 0, dtype=torch.bool)
    matrix = BinnedMatrix(codes, bin_counts, missing_bins, is_categorical, no_order, no_order, no_flags)
    return BinnedRows(matrix, x, rows.indices, boundaries)


def build_sorted_index(
    x: Tensor, categorical: tuple[int, ...], rows: WeightedRows, exact: bool, for_trees: bool = False
) -> SortedIndex[Tensor]:
    """Sort and bin the `rows` of `x`. Unless the search is `exact`, only bin boundaries are split candidates."""
    backend = kernels.get_backend(x.device)
    if exact:  # bins affect only the speed, so the backend may choose fewer, and weights are ignored
        bin_count = min(MAX_INDEX_BINS, backend.choose_bin_count(len(rows)))
        counts = rows.indices[:0]
    else:
        bin_count = MAX_INDEX_BINS
        counts = rows.get_counts()
    if categorical:
        last_category = int(torch.stack([x[:, feature].nan_to_num(0).max() for feature in categorical]).max())
        bin_count = max(bin_count, 2 ** (last_category + 1).bit_length())  # including the bin of missing values
    positions = compute_quantile_positions(int(counts.sum()) or len(rows), bin_count, tapered=for_trees)
    binning = Binning(positions.to(x.device), counts, create_categorical_mask(x.shape[1], categorical), for_trees)
    index = backend.build_index(x, rows.indices, binning)
    if not exact:
        index.has_multiple_values.fill_(False)
    return index


def compute_quantile_positions(row_count: int, bin_count: int, tapered: bool) -> Tensor:
    """Return each bin's last sorted position. Bins have equal sizes, or with `tapered` are smaller near both ends.

    Near an end one side of a split has few rows, so a bin's score bound is loose and most nodes must read its rows.
    """
    max_size = max(1, round(TAPER_FRACTION * bin_count)) if tapered else 1
    ramp = np.arange(1, bin_count + 1)
    ends = np.minimum(np.minimum(ramp, ramp[::-1]), max_size).cumsum()
    return torch.from_numpy((ends * row_count - 1) // ends[-1])


def create_categorical_mask(feature_count: int, categorical: tuple[int, ...]) -> Tensor:
    is_categorical = torch.zeros(feature_count, dtype=torch.bool, device="cpu")
    if categorical:
        is_categorical[list(categorical)] = True
    return is_categorical


def get_chunk_cells(x: Tensor) -> int:
    return CPU_CHUNK_CELLS if x.is_cpu else GPU_CHUNK_CELLS


def draw_sample(x: Tensor, rows: WeightedRows) -> tuple[Tensor, Tensor]:
    """Return the indices of a sample of rows, and the result of `find_extremes` unless the sample is complete.

    A row of weight k is drawn exactly as k consecutive copies of it would be. With the extremes, a value at either end
    of a feature, or a missing value, can get a bin however rare it is.
    """
    counts = rows.get_repeats()
    cumulative_counts = counts.cumsum(0)
    total = int(cumulative_counts[-1]) if len(counts) else len(rows)
    positions = torch.arange(min(total, SAMPLE_SIZE), device=x.device)
    if total > SAMPLE_SIZE:  # one from each of equal strata, at random in case the rows are periodic
        positions = (positions * total + hash_integers(0, positions) % total) // SAMPLE_SIZE
    if len(counts):
        positions = torch.searchsorted(cumulative_counts, positions, right=True)
    extremes = find_extremes(x, rows) if total > SAMPLE_SIZE else to_working_dtype(x[:0])
    return rows.indices[positions], extremes


def find_extremes(x: Tensor, rows: WeightedRows) -> Tensor:
    """Return (3, features): the minimum and the maximum of the values that are present, and NaN if any is missing."""
    minima, maxima, propagated = [], [], []
    chunk_rows = max(1, get_chunk_cells(x) // x.shape[1])
    for start in range(0, len(rows), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        values = to_working_dtype(x[chunk] if len(rows) == len(x) else x[rows.indices[chunk]])
        minimum, maximum = values.amin(0), values.amax(0)
        propagated.append(maximum)
        if maximum.isnan().any():
            is_missing = values.isnan()
            minimum = values.masked_fill(is_missing, torch.inf).amin(0)
            maximum = values.masked_fill(is_missing, -torch.inf).amax(0)
        minima.append(minimum)
        maxima.append(maximum)
    extremes = torch.stack([torch.stack(minima).amin(0), torch.stack(maxima).amax(0), torch.stack(propagated).amax(0)])
    return torch.where(extremes[0] > extremes[1], extremes[2], extremes)  # where every value is missing


def list_categories(values: Tensor, is_categorical: Tensor) -> Tensor:
    """Replace the sorted sample of each categorical feature by one that has every category."""
    last_category = values.nan_to_num(0).amax(1, keepdim=True)
    categories = torch.arange(values.shape[1], device=values.device).to(values.dtype)
    padding = torch.where(values[:, -1:].isnan(), values[:, -1:], last_category)
    return torch.where(is_categorical[:, None], torch.where(categories <= last_category, categories, padding), values)


def find_boundaries(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return `BinnedRows.boundaries`, the bin counts and the missing bins for (features, rows) sorted values.

    With few enough distinct values, each gets a bin. Otherwise bins have equal counts, except that a frequent value
    counts as two bins at most, which leaves more bins for the other values.
    """
    size = values.shape[1]
    is_present = values == values
    has_missing = ~is_present[:, -1:]
    max_bins = MAX_BINS - has_missing.long()

    def differs_from_earlier(distance: int) -> Tensor:
        return pad(values[:, distance:] != values[:, :-distance], (distance, 0), value=True) & is_present

    is_first = differs_from_earlier(1)
    ranks = is_first.cumsum(1, dtype=torch.int32)
    max_run_length = (2 * size + MAX_BINS - 1) // MAX_BINS
    is_counted = torch.where(ranks[:, -1:] <= max_bins, is_first, differs_from_earlier(max_run_length))
    cumulative_counts = is_counted.cumsum(1, dtype=torch.int32)
    bins = torch.arange(1, MAX_BINS + 1, device=values.device)
    target_counts = (bins * cumulative_counts[:, -1:] + max_bins - 1) // max_bins
    positions = torch.searchsorted(cumulative_counts, target_counts.int()).masked_fill_(bins > max_bins, size - 1)
    ends = compute_bin_ends(*find_runs(ranks.add_(~is_present), positions), size)[:, :-1]
    boundaries = torch.stack([values.gather(1, ends - 1), values.gather(1, ends.clamp(max=size - 1))], 2)
    bin_counts = (ends < size).sum(1) + 1
    return boundaries, bin_counts, torch.where(has_missing[:, 0], bin_counts - 1, NO_BIN)
