"""The formulas and split criteria of the stump engine, compiled for Numba.

Numba cannot cache a kernel that takes a function as an argument. A kernel therefore receives its criterion as a *tag*,
an instance of a type that identifies the criterion at compile time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba.extending import overload

from torchboost.kernels import criteria, stump_formulas
from torchboost.kernels.cpu.runtime.compiler import HELPER_OPTIONS
from torchboost.kernels.cpu.runtime.formulas import compile_formula

combine_limbs = compile_formula(stump_formulas.combine_limbs)
compute_category_key = compile_formula(criteria.compute_category_key)
compute_deviation = compile_formula(stump_formulas.compute_deviation)
compute_drift_factors = compile_formula(stump_formulas.compute_drift_factors)
compute_log_fractions = compile_formula(stump_formulas.compute_log_fractions)
compute_score_bound = compile_formula(stump_formulas.compute_score_bound)
compute_split_edge = compile_formula(stump_formulas.compute_split_edge)
compute_weight_scales = compile_formula(stump_formulas.compute_weight_scales)
is_left_smaller = compile_formula(stump_formulas.is_left_smaller)
quantize_weight = compile_formula(stump_formulas.quantize_weight)
score_split = compile_formula(stump_formulas.score_split)
shift_offset = compile_formula(stump_formulas.shift_offset)
update_deviation_bound = compile_formula(stump_formulas.update_deviation_bound)


class ErrorTag(NamedTuple):
    unused: int = 0


class GiniTag(NamedTuple):
    unused: int = 0


class EntropyTag(NamedTuple):
    unused: int = 0


CRITERION_BY_TAG_TYPE = {
    ErrorTag: criteria.score_error,
    GiniTag: criteria.score_gini,
    EntropyTag: criteria.score_entropy,
}
TAG_BY_CRITERION = {criterion: tag_type() for tag_type, criterion in CRITERION_BY_TAG_TYPE.items()}


def call_with_criterion[R](tag: Any, function: Callable[..., R], arguments: tuple[Any, ...]) -> R:
    """Return `function(criterion, *arguments)` for the criterion that `tag` identifies."""
    return function(CRITERION_BY_TAG_TYPE[type(tag)], *arguments)


@overload(call_with_criterion, jit_options=HELPER_OPTIONS, strict=False)
def specialize_call_with_criterion(tag: Any, function: Any, arguments: Any) -> Any:
    criterion = compile_formula(CRITERION_BY_TAG_TYPE[tag.instance_class])
    return lambda tag, function, arguments: function(criterion, *arguments)
