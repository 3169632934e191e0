"""Binning for histogram-based trees by binary search, and matrix transposition.

Each program processes a tile of ROWS rows and GROUP_SIZE features. `columns` always has shape (features, rows).
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchboost.kernels.cuda.runtime import launch
from torchboost.kernels.cuda.runtime.launch import kernel
from torchboost.kernels.cuda.runtime.shared_memory import BINS, GROUP_SIZE

ROW_BLOCK = 128


def assign_bins(x: Tensor, rows: Tensor, thresholds: Tensor, missing_bins: Tensor) -> Tensor:
    codes = x.new_empty(x.shape[1], len(rows), dtype=torch.uint8)
    arguments = {"x": x, "rows": rows, "thresholds": thresholds, "missing_bins": missing_bins}
    launch_on_tiles(write_bin_codes, codes, arguments | {"row_stride": x.stride(0), "feature_stride": x.stride(1)})
    return codes


def transpose_codes(codes: Tensor) -> Tensor:
    """Return `codes` with shape (rows, features), zero-padded to a multiple of GROUP_SIZE features."""
    row_codes = codes.new_empty(codes.shape[1], triton.cdiv(len(codes), GROUP_SIZE.value) * GROUP_SIZE.value)
    launch_on_tiles(copy_codes, codes, {"row_codes": row_codes})
    return row_codes


def transpose(x: Tensor) -> Tensor:
    """Return `x.T.contiguous()`. The copy is tiled, so that both the loads and the stores are coalesced."""
    columns = x.new_empty(x.shape[1], len(x))
    launch_on_tiles(copy_values, columns, {"x": x, "row_stride": x.stride(0), "feature_stride": x.stride(1)})
    return columns


def launch_on_tiles(tile_kernel: object, columns: Tensor, arguments: dict[str, Tensor | int]) -> None:
    feature_count, row_count = columns.shape
    sizes = {"row_count": row_count, "feature_count": feature_count, "ROWS": ROW_BLOCK}
    grid = (triton.cdiv(row_count, ROW_BLOCK) * triton.cdiv(feature_count, GROUP_SIZE.value),)
    launch.launch(tile_kernel, grid, arguments | sizes | {"columns": columns}, 8, columns.device)


@triton.jit
def get_tile(feature_count: int, ROWS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return this program's row and feature indices. Consecutive programs share rows, and therefore cache lines."""
    program = tl.program_id(0).to(tl.int64)
    group_count = tl.cdiv(feature_count, GROUP_SIZE)
    row = program // group_count * ROWS + tl.arange(0, ROWS)
    return row[:, None], (program % group_count * GROUP_SIZE + tl.arange(0, GROUP_SIZE))[None, :]


@triton.jit(do_not_specialize=["row_count", "feature_count", "row_stride"])
def write_bin_codes(
    x: tl.tensor, rows: tl.tensor, thresholds: tl.tensor, missing_bins: tl.tensor, columns: tl.tensor, row_count: int,
    feature_count: int, row_stride: int, feature_stride: int, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    row, feature = get_tile(feature_count, ROWS)
    in_range = (row < row_count) & (feature < feature_count)
    source_row = tl.load(rows + row, row < row_count, 0)
    value = tl.load(x + source_row.to(tl.int64) * row_stride + feature * feature_stride, in_range, 0)
    value = value.to(thresholds.dtype.element_ty)
    code = tl.zeros([ROWS, GROUP_SIZE], tl.int32)
    for bit in tl.static_range(7, -1, -1):
        threshold = tl.load(thresholds + feature * (BINS - 1) + code + ((1 << bit) - 1), in_range, 0)
        code += tl.where(value > threshold, 1 << bit, 0)
    code = tl.where(value != value, tl.load(missing_bins + feature, feature < feature_count, 0).to(tl.int32), code)
    tl.store(columns + feature * row_count + row, code, in_range)


@kernel
def copy_codes(
    columns: tl.tensor, row_codes: tl.tensor, row_count: int, feature_count: int, ROWS: tl.constexpr
) -> None:
    row, feature = get_tile(feature_count, ROWS)
    code = tl.load(columns + feature * row_count + row, (row < row_count) & (feature < feature_count), 0)
    tl.store(row_codes + row * (tl.cdiv(feature_count, GROUP_SIZE) * GROUP_SIZE) + feature, code, row < row_count)


@triton.jit(do_not_specialize=["row_count", "feature_count", "row_stride"])
def copy_values(
    x: tl.tensor, columns: tl.tensor, row_count: int, feature_count: int, row_stride: int, feature_stride: int,
    ROWS: tl.constexpr,
) -> None:  # fmt: skip
    row, feature = get_tile(feature_count, ROWS)
    in_range = (row < row_count) & (feature < feature_count)
    tl.store(
        columns + feature * row_count + row,
        tl.load(x + row * row_stride + feature * feature_stride, in_range),
        in_range,
    )
