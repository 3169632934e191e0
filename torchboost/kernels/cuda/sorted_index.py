"""Builds the `SortedIndex` with torch's sort, and a Triton kernel for each pass before and after the sort."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchboost.kernels import sorted_index
from torchboost.kernels.cuda.binning import transpose_codes
from torchboost.kernels.cuda.runtime import launch
from torchboost.kernels.reference.binning import (
    adjust_quantile_positions,
    compute_bin_ends,
    find_runs,
    get_feature_chunks,
)
from torchboost.kernels.sorted_index import Binning, SortedIndex, create_sorted_index

BLOCK_CELLS = 2048  # per program
WARP_COUNT = 8
ROW_MASK = tl.constexpr(sorted_index.ROW_MASK)
TIED_FLAG = tl.constexpr(sorted_index.TIED_FLAG)


def build_index(x: Tensor, rows: Tensor, binning: Binning) -> SortedIndex[Tensor]:
    """Build the index. For stumps the codes form one group, padded to a multiple of GROUP_SIZE features."""
    row_count, feature_count = len(rows), x.shape[1]
    bin_count = len(binning.quantile_positions)
    order = x.new_empty(feature_count, row_count, dtype=torch.int32)
    missing_counts = x.new_zeros(feature_count, dtype=torch.int64)
    has_missing = x.is_floating_point() and bool(x.amax().isnan())
    uses_default_positions = not (has_missing or len(binning.counts) or binning.categorical.any())
    runs = []
    for chunk in get_feature_chunks(row_count, feature_count):
        keys = sort_rows(x[:, chunk], rows, order[chunk])
        if has_missing:
            missing_counts[chunk] = (keys == torch.iinfo(keys.dtype).max).sum(1)
        if uses_default_positions:
            positions = binning.quantile_positions.expand(len(keys), bin_count)
        else:
            chunk_binning = binning._replace(categorical=binning.categorical[chunk])
            positions = adjust_quantile_positions(order[chunk], missing_counts[chunk], chunk_binning)
        runs.append(find_runs(keys, positions))
        del keys  # so that the next sort can reuse its memory
    run_starts, run_ends = map(torch.cat, zip(*runs, strict=True))
    starts = torch.nn.functional.pad(compute_bin_ends(run_starts, run_ends, row_count).int(), (1, 0))

    # The codes are first written feature by feature, so that one feature's scattered stores stay in the cache.
    columns = x.new_empty(feature_count, row_count, dtype=torch.uint8)
    has_multiple_values = x.new_zeros(feature_count, bin_count, dtype=torch.bool)
    arguments = {
        "order": order,
        "starts": starts,
        "has_multiple_values": has_multiple_values,
        "columns": columns,
        "row_count": row_count,
        "bin_count": bin_count,
        "BLOCK": BLOCK_CELLS,
    }
    launch.launch(write_codes, (feature_count * triton.cdiv(row_count, BLOCK_CELLS),), arguments, WARP_COUNT, x.device)
    codes = columns[:, :, None] if binning.for_trees else transpose_codes(columns)[None]
    return create_sorted_index(binning, order, starts, has_multiple_values, codes, missing_counts)


def sort_rows(x: Tensor, rows: Tensor, order: Tensor) -> Tensor:
    """Write the `SortedIndex.order` of `x[rows]` to `order`, and return the sorted integer keys."""
    feature_count, row_count = order.shape
    tile_features = min(16, triton.next_power_of_2(feature_count))
    tile_rows = BLOCK_CELLS // tile_features
    keys = torch.empty_like(order, dtype=torch.int64) if x.dtype.itemsize == 8 else order
    arguments = {
        "x": x,
        "rows": rows,
        "keys": keys,
        "row_count": row_count,
        "feature_count": feature_count,
        "row_stride": x.stride(0),
        "feature_stride": x.stride(1),
        "ROWS": tile_rows,
        "FEATURES": tile_features,
    }
    grid = triton.cdiv(row_count, tile_rows), triton.cdiv(feature_count, tile_features)
    launch.launch(write_keys, grid, arguments, WARP_COUNT, x.device)

    keys, sorted_rows = keys.sort(stable=True)
    arguments = {"keys": keys, "sorted_rows": sorted_rows, "order": order, "row_count": row_count, "BLOCK": BLOCK_CELLS}
    launch.launch(write_order, (feature_count * triton.cdiv(row_count, BLOCK_CELLS),), arguments, WARP_COUNT, x.device)
    return keys


@triton.jit(do_not_specialize=["feature_count", "row_stride"], do_not_specialize_on_alignment=["x", "keys"])
def write_keys(
    x: tl.tensor, rows: tl.tensor, keys: tl.tensor, row_count: int, feature_count: int, row_stride: int,
    feature_stride: int, ROWS: tl.constexpr, FEATURES: tl.constexpr,
) -> None:  # fmt: skip
    """Write integer keys that sort like the values. −0 and +0 get the same key, and NaN gets the largest."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    feature = tl.program_id(1).to(tl.int64) * FEATURES + tl.arange(0, FEATURES)[None, :]
    in_range = (row < row_count) & (feature < feature_count)
    source_row = tl.load(rows + row, row < row_count, 0).to(tl.int64)
    value = tl.load(x + source_row * row_stride + feature * feature_stride, in_range)
    KEY_DTYPE: tl.constexpr = keys.dtype.element_ty
    if value.dtype.is_floating():
        MAX_KEY: tl.constexpr = (1 << KEY_DTYPE.primitive_bitwidth - 1) - 1
        widened = value if KEY_DTYPE.primitive_bitwidth == 64 else value.to(tl.float32)
        bits = widened.to(KEY_DTYPE, bitcast=True)
        key = tl.where(widened != widened, MAX_KEY, tl.where(bits < 0, -(bits & MAX_KEY), bits))
    else:
        key = value.to(KEY_DTYPE)
    tl.store(keys + feature * row_count + row, key, in_range)


@triton.jit
def get_feature_and_positions(row_count: int, BLOCK: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return this program's feature, and its block of positions in that feature's order."""
    program = tl.program_id(0).to(tl.int64)
    return program // tl.cdiv(row_count, BLOCK), program % tl.cdiv(row_count, BLOCK) * BLOCK + tl.arange(0, BLOCK)


@triton.jit(do_not_specialize_on_alignment=["order"])
def write_order(keys: tl.tensor, sorted_rows: tl.tensor, order: tl.tensor, row_count: int, BLOCK: tl.constexpr) -> None:
    """Copy `sorted_rows` to `order`, adding TIED_FLAG where the next of the sorted `keys` is equal."""
    feature, position = get_feature_and_positions(row_count, BLOCK)
    cell = feature * row_count + position
    has_next = position + 1 < row_count
    is_tied = has_next & (tl.load(keys + cell, has_next) == tl.load(keys + cell + 1, has_next))
    destination = order + cell
    entry = tl.load(sorted_rows + cell, position < row_count).to(tl.int32) | tl.where(is_tied, TIED_FLAG, 0)
    tl.store(destination, entry, position < row_count)


@triton.jit
def write_codes(
    order: tl.tensor, starts: tl.tensor, has_multiple_values: tl.tensor, columns: tl.tensor, row_count: int,
    bin_count: int, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Write each row's bin to `columns`, of shape (features, rows), and fill in `has_multiple_values`."""
    feature, position = get_feature_and_positions(row_count, BLOCK)
    entry = tl.load(order + feature * row_count + position, position < row_count, -1)
    bin_starts = starts + feature * (bin_count + 1)
    bin_index = tl.zeros([BLOCK], tl.int32)
    candidate_count = tl.cast(bin_count, tl.int32)
    while candidate_count > 1:  # a binary search for the last bin that starts at or before `position`
        half = candidate_count // 2
        bin_index += tl.where(tl.load(bin_starts + bin_index + half) <= position, half, 0)
        candidate_count -= half
    tl.store(columns + feature * row_count + (entry & ROW_MASK), bin_index, position < row_count)
    flags = has_multiple_values + feature * bin_count + bin_index
    tl.store(flags, 1, (entry >= 0) & (position + 1 < tl.load(bin_starts + bin_index + 1)))
