"""Finds a two-class stump directly: a gather and a cumulative sum along every scan, without screening."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from torchboost.kernels import stump_formulas as formulas
from torchboost.kernels.backend import RoundFunction, run_rounds_on_host
from torchboost.kernels.criteria import compute_category_key
from torchboost.kernels.formulas import Formula
from torchboost.kernels.sorted_index import (
    BY_MEAN,
    MAX_BINS,
    ROW_MASK,
    WORD_BITS,
    SortedIndex,
    count_category_words,
    create_bin_order,
)
from torchboost.kernels.stump_tables import StumpSplit, StumpWeights


class StumpEngine:
    """`rows`, `is_tied` and `bins` are (scans, rows) tables in the order of each scan."""

    def __init__(self, index: SortedIndex[Tensor], weights: StumpWeights[Tensor], criterion: Formula) -> None:
        self.index = index
        self.weights = weights
        self.criterion = criterion
        self.positions = torch.arange(len(weights.margins), device=index.order.device)
        self.classes = (self.positions >= weights.negative_count).long()
        self.log_sample_weights = weights.log_sample_weights if len(weights.sample_weights) else 0.0
        self.smaller_side_mask = torch.zeros_like(self.positions, dtype=torch.bool)
        self.word_count = count_category_words(index)

        rows = index.order & ROW_MASK
        bins = index.codes[0].T[: len(index.order)].gather(1, rows.long()).long()
        is_tied = index.order < 0
        is_tied[:, :-1] |= (bins[:, :-1] == bins[:, 1:]) & ~index.has_multiple_values.gather(1, bins[:, 1:])
        self.ascending_tables = [table[index.scan_features] for table in (rows, is_tied, bins)]
        self.slots = create_bin_order(index).argsort(1)  # each bin's position in each scan
        self._order_rows()

    def activate(self) -> AbstractContextManager[object]:
        return nullcontext()

    def create_scalar(self, value: float) -> Tensor:
        return self.weights.margins.new_tensor(value)

    def fuse_formula(self, formula: Formula) -> Formula:
        return formula

    def find_best_split(self) -> StumpSplit:
        weights = self.weights
        if self.word_count:
            self._sort_categories()
        # A leading column of zeros represents the constant, which therefore wins ties.
        prefix0, prefix1 = torch.nn.functional.pad(self._get_class_weights()[:, self.rows].cumsum(2), (1, 0))
        scores = formulas.score_split(self.criterion, prefix0, prefix1, weights.scales)
        scores[:, 1:].masked_fill_(self.is_tied, -1)
        best = (scores >= scores.max() - weights.tolerance).byte().argmax()
        scan, position = best // scores.shape[1], best % scores.shape[1]

        *log_fractions, is_small_error = formulas.compute_log_fractions(
            prefix0[scan, position], prefix1[scan, position], prefix0[0, -1], prefix1[0, -1], weights.scales
        )
        if is_small_error:
            is_left = self.get_left_mask(scan, position)
            for offset, is_on_side in (0, is_left), (2, ~is_left):
                minority = int(log_fractions[offset + 1] < log_fractions[offset])
                log_weight = self._compute_log_weight(is_on_side & (self.classes == minority))
                log_fractions[offset + minority] = log_weight - weights.log_total[0]
        bins = self.bins[scan, :position].unique()
        words = bins.new_zeros(MAX_BINS // WORD_BITS).index_add_(0, bins // WORD_BITS, 1 << bins % WORD_BITS)
        return StumpSplit(scan, position, tuple(log_fractions), tuple(words[: self.word_count]))

    def update_weights(self, split: StumpSplit, left: Tensor, right: Tensor, log_z: Tensor) -> tuple[Tensor, Tensor]:
        weights = self.weights
        signs = weights.margins.new_tensor([-1, 1])
        is_left = self.get_left_mask(split.scan, split.position) | self.smaller_side_mask
        is_left_smaller = formulas.is_left_smaller(split.position, len(self.classes))
        self.smaller_side_mask.zero_()
        weights.margins.add_(signs[self.classes] * torch.where(is_left, left, right))

        large_steps = signs * torch.where(is_left_smaller, right, left)
        offsets, needs_rebuild = formulas.shift_offset(weights.offsets, large_steps, weights.log_total + log_z)
        weights.offsets[:] = offsets
        quantized = formulas.quantize_weight(offsets[self.classes] - weights.margins + self.log_sample_weights).long()
        is_changed = needs_rebuild[self.classes] | (is_left == is_left_smaller)
        weights.quantized_weights[:] = torch.where(is_changed, quantized, weights.quantized_weights)

        scales, log_total = formulas.compute_weight_scales(*self._get_class_weights().sum(1), *offsets)
        weights.scales[:] = torch.stack(scales)
        weights.log_total[0] = log_total
        errors = (weights.margins <= 0).double()
        error_total = errors @ weights.sample_weights if len(weights.sample_weights) else errors.sum()
        return error_total, log_total

    def run_rounds(self, run_round: RoundFunction, count: int) -> Tensor:
        return run_rounds_on_host(lambda: tuple(map(float, run_round())), count)

    def get_left_mask(self, scan: Tensor, position: Tensor) -> Tensor:
        """Return whether each row is on the left of a split."""
        is_left = torch.empty_like(self.smaller_side_mask)
        is_left[self.rows[scan.long()]] = self.positions < position
        return is_left

    def _order_rows(self) -> None:
        """Put each scan's rows in the order of their bins' slots."""
        *_, ascending_bins = self.ascending_tables
        order = self.slots.gather(1, ascending_bins).argsort(dim=1, stable=True)
        self.rows, self.is_tied, self.bins = (table.gather(1, order) for table in self.ascending_tables)

    def _sort_categories(self) -> None:
        weights = self._get_class_weights()[:, self.rows]
        sums0, sums1 = weights.new_zeros(2, *self.slots.shape).scatter_add_(2, self.bins.expand_as(weights), weights)
        keys = compute_category_key((sums1 + sums0).double(), (sums1 - sums0).double())
        keys[self.index.starts.diff()[self.index.scan_features] == 0] = torch.inf
        is_categorical = self.index.scan_directions[:, None] == BY_MEAN
        self.slots = torch.where(is_categorical, keys.argsort(dim=1, stable=True).argsort(1), self.slots)
        self._order_rows()

    def _get_class_weights(self) -> Tensor:
        """Return (2, rows): each row's quantized weight under its class, and 0 under the other."""
        return self.weights.quantized_weights * torch.stack([1 - self.classes, self.classes])

    def _compute_log_weight(self, is_selected: Tensor) -> Tensor:
        """Return the log of the total weight of the selected rows, from their margins."""
        exponents = torch.where(is_selected, self.log_sample_weights - self.weights.margins, -torch.inf)
        max_exponent = exponents.max()
        terms = (exponents[is_selected] - max_exponent).exp() * formulas.LIMB
        high = terms.long().sum()
        low = (terms.frac() * formulas.LIMB).long().sum()
        return formulas.combine_limbs(max_exponent, high.double(), low.double())
