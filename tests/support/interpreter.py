"""Patches for Triton's interpreter."""

import triton.language as tl
from triton.runtime import interpreter


def fix_comparison_dtype():
    """Give comparisons a boolean dtype. The interpreter uses the operands' dtype, which makes scalar masks invalid."""
    binary_op = interpreter.InterpreterBuilder.binary_op

    def apply_binary_op(*arguments):
        result = binary_op(*arguments)
        if result.data.dtype == bool:
            result.dtype = tl.int1
        return result

    interpreter.InterpreterBuilder.binary_op = apply_binary_op


def remove_redundant_work():
    """Skip three steps that change no result, but take most of the interpreter's time."""
    # Each call from one Triton function to another patches `triton.language` again.
    call = interpreter.InterpretedFunction.__call__
    patched_modules = set()

    def call_without_repatching(function, *args, **kwargs):
        if function.fn.__module__ in patched_modules:
            return function.rewrite()(*args, **kwargs)
        patched_modules.add(function.fn.__module__)
        return call(function, *args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call_without_repatching

    # Each operation builds a table of all dtypes.
    get_numpy_dtype = interpreter._get_np_dtype
    numpy_dtypes = {}

    def get_cached_numpy_dtype(dtype):
        if dtype.name not in numpy_dtypes:
            numpy_dtypes[dtype.name] = get_numpy_dtype(dtype)
        return numpy_dtypes[dtype.name]

    interpreter._get_np_dtype = get_cached_numpy_dtype

    # All int32 arithmetic runs twice, for overflow assertions that are disabled.
    object.__setattr__(interpreter.interpreter_builder.options, "sanitize_overflow", False)
