"""The formulas of the tree search, compiled for Numba."""

from torchboost.kernels import criteria, tree_formulas
from torchboost.kernels.cpu.runtime.formulas import compile_formula

compute_scales = compile_formula(tree_formulas.compute_scales)
get_gain = compile_formula(tree_formulas.get_gain)
get_last_left_bin = compile_formula(tree_formulas.get_last_left_bin)
get_mask_index = compile_formula(tree_formulas.get_mask_index)
get_random_keys = compile_formula(tree_formulas.get_random_keys)
get_refinement_threshold = compile_formula(tree_formulas.get_refinement_threshold)
get_score_scale = compile_formula(tree_formulas.get_score_scale)
get_sketch_sign = compile_formula(tree_formulas.get_sketch_sign)
get_tie_threshold = compile_formula(tree_formulas.get_tie_threshold)
get_tolerance = compile_formula(tree_formulas.get_tolerance)
get_wide_scale = compile_formula(tree_formulas.get_wide_scale)
hash_integers = compile_formula(tree_formulas.hash_integers)
is_impure = compile_formula(tree_formulas.is_impure)
compute_category_key = compile_formula(criteria.compute_category_key)
quantize = compile_formula(tree_formulas.quantize)
quantize_gradient = compile_formula(tree_formulas.quantize_gradient)
compute_category_variance = compile_formula(criteria.compute_category_variance)
