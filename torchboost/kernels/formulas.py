"""Translates a formula, written in torch, for Numba, Triton or NumPy.

A *formula* is a function of scalars, or of tuples of scalars, without branches or loops. It may use operators,
module-level float constants, other formulas, and `xp.abs`, `exp`, `log`, `maximum`, `minimum` and `where`, where `xp`
is torch. Losses, split criteria and boosting rules are formulas, so each is written once for all backends.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from types import FunctionType, ModuleType
from typing import Any, cast

import numpy as np

# The type of a scalar depends on the backend: a tensor, a NumPy array, a Numba number or a Triton value. An engine
# returns scalars in arrays of one element, which the next call of the same method may overwrite.
type Scalar = Any
type Formula = Callable[..., Any]


def translate_formula(
    formula: Formula, xp: ModuleType, jit: Callable[[Formula], Any], constant: Callable[[float], Any] = float
) -> Any:
    """Compile `formula` and the formulas that it calls with `jit`, using `xp` as the math module.

    `constant` converts each module-level float to the target's constant type.
    """
    scope: dict[str, Any] = {"__name__": formula.__module__, "xp": xp}
    # Triton looks up the names in annotations, though it does not use them.
    scope["Scalar"] = scope["Formula"] = constant(0.0)
    for name, value in get_dependencies(formula).items():
        scope[name] = constant(value) if isinstance(value, float) else translate_formula(value, xp, jit, constant)
    return jit(FunctionType(formula.__code__, scope))


@cache
def translate_for_numpy(formula: Formula) -> Formula:
    """Return a copy of `formula` for NumPy, whose operations on small arrays cost a fifth of torch's."""
    return cast(Formula, translate_formula(formula, np, lambda function: function))


@cache
def count_results(formula: Formula) -> int:
    """Return the length of the tuple that a formula of scalars returns."""
    with np.errstate(all="ignore"):
        return len(translate_for_numpy(formula)(*np.ones(formula.__code__.co_argcount)))


def bind_globals(function: Formula, **overrides: Any) -> Formula:
    """Return a copy of `function` in which the global names in `overrides` have the given values."""
    return FunctionType(function.__code__, function.__globals__ | overrides)


def compute_fingerprint(*formulas: Formula) -> str:
    """Return a hash of the bytecode of `formulas` and of everything that they use, for use as a cache key."""
    parts = []
    for formula in formulas:
        code = formula.__code__
        parts.append(repr((code.co_code, code.co_consts, code.co_names)))
        for dependency in get_dependencies(formula).values():
            parts.append(repr(dependency) if isinstance(dependency, float) else compute_fingerprint(dependency))
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:12]


def get_dependencies(formula: Formula) -> dict[str, Any]:
    """Return the float constants and the other formulas that `formula` refers to, by name."""
    referenced = {name: formula.__globals__.get(name) for name in formula.__code__.co_names}
    return {name: value for name, value in referenced.items() if isinstance(value, float | FunctionType)}
