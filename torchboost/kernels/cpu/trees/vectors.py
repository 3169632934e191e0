"""Vector instructions for histograms. Each takes contiguous arrays and flat indices, and `width` is a constant."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from torchboost.kernels.cpu.runtime.intrinsics import broadcast_to_vector
from torchboost.kernels.cpu.trees.state import GROUP_SIZE

INT64 = ir.IntType(64)


def get_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, length: int) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), ir.VectorType(data.type.pointee, length).as_pointer())


def shuffle(builder: Any, first: Any, second: Any, indices: range) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(indices))(list(indices)))


def define_addition(code_stride: int) -> Any:
    """An intrinsic that adds `width` values to each of the `count` cells that consecutive codes name.

    `count` is a constant too. With a `code_stride`, the codes are the bins of consecutive features of a tile.
    """

    def define(
        _: Any, cells: Any, codes: Any, code_index: Any, values: Any, value_index: Any, width: Any, count: Any
    ) -> Any:
        length = width.literal_value

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            source = get_vector_pointer(context, builder, values, arguments[3], arguments[4], length)
            vector = builder.load(source, align=8)
            first_code = builder.gep(context.make_array(codes)(context, builder, arguments[1]).data, [arguments[2]])
            for feature in range(count.literal_value):
                index = builder.zext(builder.load(builder.gep(first_code, [INT64(feature)])), INT64)
                if code_stride:
                    index = builder.add(builder.mul(index, INT64(code_stride)), INT64(feature * length))
                cell = get_vector_pointer(context, builder, cells, arguments[0], index, length)
                builder.store(builder.add(builder.load(cell, align=8), vector), cell, align=8)

        return types.void(cells, codes, types.int64, values, types.int64, width, count), emit

    return intrinsic(prefer_literal=True)(define)


add_row, add_listed_cells = define_addition(GROUP_SIZE), define_addition(0)


@intrinsic(prefer_literal=True)
def scan_tiles(_: Any, tiles: Any, bin_count: Any, prefixes: Any, stride: Any, shift: Any, width: Any) -> Any:
    """Take cumulative sums over the bins of one block's tiles, and write them as (channel, bin, feature).

    Channel c starts at `c * stride` in `prefixes`, with a row of initial sums that the caller has written. Each later
    row holds the sums through another 2 ** `shift` bins.
    """
    length = width.literal_value

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def get_row(array_type: Any, array: Any, start: Any, row: Any) -> Any:
            index = builder.add(start, builder.mul(row, INT64(GROUP_SIZE)))
            return get_vector_pointer(context, builder, array_type, array, index, GROUP_SIZE)

        tile_starts = [builder.mul(arguments[1], INT64(tile * GROUP_SIZE)) for tile in range(length)]
        channel_starts = [builder.mul(arguments[3], INT64(channel)) for channel in range(length)]
        initial = [builder.load(get_row(prefixes, arguments[2], start, INT64(0)), align=8) for start in channel_starts]
        sums = [cgutils.alloca_once_value(builder, vector) for vector in initial]
        with cgutils.for_range(builder, arguments[1]) as loop:
            parts = [builder.load(get_row(tiles, arguments[0], start, loop.index), align=8) for start in tile_starts]
            while len(parts) > 1:  # concatenate
                parts = [
                    shuffle(builder, a, b, range(2 * a.type.count))
                    for a, b in zip(parts[::2], parts[1::2], strict=True)
                ]
            row = builder.add(builder.lshr(loop.index, arguments[4]), INT64(1))
            for channel, start in enumerate(channel_starts):
                values = shuffle(builder, parts[0], parts[0], range(channel, length * GROUP_SIZE, length))
                total = builder.add(builder.load(sums[channel]), values)
                builder.store(total, sums[channel])
                builder.store(total, get_row(prefixes, arguments[2], start, row), align=8)

    return types.void(tiles, types.int64, prefixes, types.int64, types.int64, width), emit


@intrinsic
def find_column_maxima(_: Any, scores: Any, row_count: Any, maxima: Any) -> Any:
    """From (row_count, GROUP_SIZE) float32 or float64 scores, the float64 maximum of each column."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row_type = ir.VectorType(context.get_value_type(scores.dtype), GROUP_SIZE)
        best = cgutils.alloca_once_value(builder, row_type([float("-inf")] * GROUP_SIZE))
        with cgutils.for_range(builder, arguments[1]) as loop:
            index = builder.mul(loop.index, INT64(GROUP_SIZE))
            row = builder.load(get_vector_pointer(context, builder, scores, arguments[0], index, GROUP_SIZE), align=4)
            previous = builder.load(best)
            builder.store(builder.select(builder.fcmp_ordered(">", row, previous), row, previous), best)
        output = get_vector_pointer(context, builder, maxima, arguments[2], INT64(0), GROUP_SIZE)
        builder.store(builder.fpext(builder.load(best), output.type.pointee), output, align=8)

    return types.void(scores, types.int64, maxima), emit


@intrinsic
def add_estimates(_: Any, estimates: Any, sums: Any, row_count: Any, total: Any, penalty: Any) -> Any:
    """Add gradient² / (hessian + `penalty`) of both sides to (row_count, GROUP_SIZE) float32 `estimates`.

    `sums` has the left side's packed sums. The order of the operations cannot overflow.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def broadcast(value: Any) -> Any:
            return broadcast_to_vector(builder, value, GROUP_SIZE)

        def unpack(packed: Any) -> tuple[Any, Any]:
            halves = builder.bitcast(packed, ir.VectorType(cgutils.int32_t, 2 * GROUP_SIZE))
            hessians = shuffle(builder, halves, halves, range(0, 2 * GROUP_SIZE, 2))
            return hessians, shuffle(builder, halves, halves, range(1, 2 * GROUP_SIZE, 2))

        floats = ir.VectorType(ir.FloatType(), GROUP_SIZE)
        totals = unpack(broadcast(arguments[3]))
        penalties = broadcast(arguments[4])
        with cgutils.for_range(builder, arguments[2]) as loop:
            index = builder.mul(loop.index, INT64(GROUP_SIZE))
            row = get_vector_pointer(context, builder, estimates, arguments[0], index, GROUP_SIZE)
            packed = builder.load(get_vector_pointer(context, builder, sums, arguments[1], index, GROUP_SIZE), align=8)
            left = unpack(packed)
            right = builder.sub(totals[0], left[0]), builder.sub(totals[1], left[1])
            estimate = builder.load(row, align=4)
            for hessians, gradients in left, right:
                gradients = builder.sitofp(gradients, floats)
                means = builder.fdiv(gradients, builder.fadd(builder.sitofp(hessians, floats), penalties))
                estimate = builder.fadd(estimate, builder.fmul(gradients, means))
            builder.store(estimate, row, align=4)

    return types.void(estimates, sums, types.int64, types.int64, types.float32), emit
