"""Compiles formulas, which are written once in torch for all backends, with Numba."""

from functools import cache
from typing import Any

from torchboost.kernels.cpu.runtime import scalar_math
from torchboost.kernels.cpu.runtime.compiler import compile_callback, inlined
from torchboost.kernels.formulas import Formula, bind_globals, compute_fingerprint, translate_formula


def compile_formula(formula: Formula) -> Any:
    """Return `formula` as an inlined helper."""
    return translate_formula(formula, scalar_math, inlined)


@cache
def compile_loop(loop: Formula, signature: Any, **bindings: Formula | int) -> Any:
    """Compile `loop` as a callback, with the global names in `bindings` bound to formulas or integer constants.

    The large kernels call it by address, so they are compiled only once for all update rules, criteria and losses.
    The callback's disk cache key covers the formulas only, so the formulas must determine the integer constants.
    """
    formulas = {name: value for name, value in bindings.items() if callable(value)}
    compiled_formulas = {name: compile_formula(formula) for name, formula in formulas.items()}
    specialized_loop = bind_globals(loop, **bindings | compiled_formulas)
    specialized_loop.__qualname__ += f"_{compute_fingerprint(*formulas.values())}"
    return compile_callback(specialized_loop, signature)
