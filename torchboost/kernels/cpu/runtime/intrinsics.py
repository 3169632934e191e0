"""LLVM instructions that Numba does not expose: prefetches, atomics, bit casts, vector loads and indirect calls.

Each intrinsic is a typing function that returns its signature and a `codegen` function, which emits the LLVM IR.
Array arguments must be contiguous, and indices are not bounds-checked.
"""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

YIELD_SYMBOL = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
yield_processor = types.ExternalFunction(YIELD_SYMBOL, types.int32())


def get_element_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit the address of `array[i]`, where `arguments` starts with (array, i)."""
    return builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])


def broadcast_to_vector(builder: Any, value: Any, lane_count: int) -> Any:
    """Emit a vector of `lane_count` copies of the scalar `value`."""
    first_lane = builder.insert_element(ir.VectorType(value.type, lane_count)(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(cgutils.int32_t, lane_count)(None))


def create_prefetch(for_write: bool) -> Any:
    def get_signature(_: Any, array: Any, i: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            address = builder.bitcast(get_element_pointer(context, builder, signature, arguments), cgutils.voidptr_t)
            function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
            is_write, max_locality, data_cache = map(cgutils.int32_t, (int(for_write), 3, 1))
            function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
            builder.call(function, [address, is_write, max_locality, data_cache])

        return types.void(array, types.int64), codegen

    return intrinsic(get_signature)


# Each takes (array, i) and starts loading `array[i]` into the cache. The second also invalidates other cores' copies.
prefetch = create_prefetch(for_write=False)
prefetch_for_write = create_prefetch(for_write=True)


@intrinsic
def load_float64(_: Any, address: Any) -> Any:
    """Load a float64 from an integer `address`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], ir.DoubleType().as_pointer()))

    return types.float64(types.int64), codegen


@intrinsic(prefer_literal=True)
def load_tuple(_: Any, pointer: Any, length: Any) -> Any:
    """Load `length` consecutive elements from `pointer` as a tuple. `length` must be a compile-time constant."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [builder.load(cgutils.gep(builder, arguments[0], k)) for k in range(length.literal_value)]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(pointer.dtype, length.literal_value)(pointer, length), codegen


@intrinsic
def atomic_load(_: Any, array: Any, i: Any) -> Any:
    """Load the int64 `array[i]` with acquire ordering."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(get_element_pointer(context, builder, signature, arguments), "acquire", 8)

    return types.int64(array, types.int64), codegen


def create_atomic_update(operation: str) -> Any:
    def get_signature(_: Any, array: Any, i: Any, value: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address = get_element_pointer(context, builder, signature, arguments)
            return builder.atomic_rmw(operation, address, arguments[2], "acq_rel")

        return types.int64(array, types.int64, types.int64), codegen

    return intrinsic(get_signature)


# Each takes (array, i, value) for an int64 array, and returns the element's previous value.
atomic_add = create_atomic_update("add")
atomic_max = create_atomic_update("max")


def create_bit_cast(source_type: Any, target_type: Any) -> Any:
    def get_signature(_: Any, value: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target_type))

        return target_type(source_type), codegen

    return intrinsic(get_signature)


float_to_bits = create_bit_cast(types.float64, types.int64)
bits_to_float = create_bit_cast(types.int64, types.float64)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c, as a fused multiply-add if the processor has that instruction."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, "llvm.fmuladd.f64"), arguments
        )

    return types.float64(types.float64, types.float64, types.float64), codegen


@intrinsic
def add_reassociated(_: Any, a: Any, b: Any) -> Any:
    """Return a + b, and allow LLVM to reassociate the addition, so that it can vectorize a sum."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=["reassoc"])

    return types.float64(types.float64, types.float64), codegen


@intrinsic
def max_reassociated(_: Any, a: Any, b: Any) -> Any:
    """Return max(a, b) in a form that LLVM can vectorize as a reduction. Neither argument may be NaN."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 2)
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.maxnum.f64")
        return builder.call(function, arguments, fastmath=["nnan", "nsz"])

    return types.float64(types.float64, types.float64), codegen


@intrinsic
def store_indices(_: Any, array: Any, i: Any, packed_offsets: Any, base: Any) -> Any:
    """Set the int32 `array[i + k]` to `base` + byte k of `packed_offsets` for k in 0..7, in one vector store."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector_type = ir.VectorType(cgutils.int32_t, 8)
        bases = broadcast_to_vector(builder, arguments[3], 8)
        offsets = builder.zext(builder.bitcast(arguments[2], ir.VectorType(cgutils.int8_t, 8)), vector_type)
        address = builder.bitcast(get_element_pointer(context, builder, signature, arguments), vector_type.as_pointer())
        builder.store(builder.add(bases, offsets), address, align=4)

    return types.void(array, types.int64, types.int64, types.int32), codegen


@intrinsic
def load_flag_mask(_: Any, array: Any, i: Any) -> Any:
    """Return a uint8 in which bit k is set if the byte `array[i + k]` is nonzero."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(cgutils.int8_t, 8)
        address = builder.bitcast(get_element_pointer(context, builder, signature, arguments), vector_type.as_pointer())
        is_nonzero = builder.icmp_unsigned("!=", builder.load(address, align=1), vector_type(None))
        return builder.bitcast(is_nonzero, cgutils.int8_t)

    return types.uint8(array, types.int64), codegen


@intrinsic
def load_word(_: Any, array: Any, i: Any) -> Any:
    """Load the eight bytes that start at flat index `i` as an int64. They need not be aligned."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = get_element_pointer(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return types.int64(array, types.int64), codegen


@intrinsic
def add_flat(_: Any, array: Any, i: Any, value: Any) -> Any:
    """Add `value` to the int64 at flat index `i`. A kernel cannot reshape `array` to index it that way."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = get_element_pointer(context, builder, signature, arguments)
        builder.store(builder.add(builder.load(address), arguments[2]), address)

    return types.void(array, types.int64, types.int64), codegen


@intrinsic
def call_address(_: Any, address: Any, values: Any) -> Any:
    """Call the callback at `address` with `values`, a tuple of numbers and arrays. See `compile_callback`."""

    def codegen(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        c_arguments = [
            context.make_array(type_)(context, builder, value).data if isinstance(type_, types.Array) else value
            for type_, value in zip(values, cgutils.unpack_tuple(builder, arguments[1]), strict=True)
        ]
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in c_arguments])
        builder.call(builder.inttoptr(arguments[0], function_type.as_pointer()), c_arguments)

    return types.void(types.int64, values), codegen
