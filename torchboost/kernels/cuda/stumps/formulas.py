"""The formulas of the stump engine compiled for Triton, and single-warp kernels on scalars."""

import triton
import triton.language as tl

from torchboost.kernels import stump_formulas
from torchboost.kernels.cuda.runtime.launch import compile_formula

LIMB = tl.constexpr(stump_formulas.LIMB)

combine_limbs = compile_formula(stump_formulas.combine_limbs)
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


@triton.jit
def evaluate_formula(inputs: tl.tuple, outputs: tl.tensor, FORMULA: tl.constexpr) -> None:
    results = FORMULA(*[tl.load(argument) for argument in inputs])
    tl.debug_barrier()  # an input may be an output of the previous call, and therefore alias `outputs`
    for k in tl.static_range(len(results)):
        tl.store(outputs + k, results[k])


@triton.jit
def append_record(record: tl.tuple, records: tl.tensor, record_count: tl.tensor) -> None:
    """Append the scalars of `record` as a row of the float64 table `records`."""
    row = tl.atomic_add(record_count, 1)
    for k in tl.static_range(len(record)):
        tl.store(records + row * len(record) + k, tl.load(record[k]).to(tl.float64))
