"""Gradient boosting on a custom loss: any torch function of scores and targets, differentiated by autograd.

Before the first round, the loss is probed for the two-class target convention and for a lower bound, and the bias is
set to the constant that minimizes it.
"""

import struct
from collections.abc import Callable
from functools import partial
from itertools import product

import torch
from torch import Tensor

from torchboost.boosting.gradient_boosting import MAX_BACKTRACKING_STEPS, GradientDescent, compute_mean_target
from torchboost.boosting.target_scaling import compute_scale_factor
from torchboost.kernels.buffers import GRADIENT_TOTAL, HESSIAN_TOTAL, GradientBuffers
from torchboost.kernels.reference.gradients import store_gradients
from torchboost.learners.protocols import Leaves
from torchboost.learners.rows import WeightedRows

LossFunction = Callable[[Tensor, Tensor], Tensor]  # the user's: from scores and targets to one loss per row
RowLosses = Callable[[Tensor], Tensor]  # from (outputs, rows) scores to one loss per row

BIAS_NEWTON_STEPS = 20
MIN_RELATIVE_HESSIAN = 1e-6  # as a fraction of the mean hessian; it keeps a row's Newton step finite
DOMAIN_ERRORS = (ValueError, RuntimeError)  # what torch raises for a score or target outside a loss's domain

# Scores at which a loss is probed. The first two are multiplied by the largest absolute target, if that exceeds 1.
NEAR_PROBE = 2.0**20
FAR_PROBE = 2.0**30
MAX_SCORE = 1e150
MIN_DECREASE = 1e-3  # between the first two probes, as a fraction of the mean initial loss; less is rounding error
CONFIDENT_SCORE = 16.0
TARGET_CONVENTION = (
    "With task='classification' and two classes, the targets are ±1 and the log-odds are 2 * scores:"
    " use (targets + 1) / 2, or pass a torch module such as nn.BCEWithLogitsLoss(reduction='none') directly."
)


class CustomLossDescent(GradientDescent):
    """The loss may not be convex, so each leaf's Newton step is halved until it does not raise that leaf's loss."""

    def __init__(self, rows: WeightedRows, function: LossFunction, learning_rate: float, l2: float) -> None:
        if rows.class_count:
            bias = torch.zeros(rows.output_count, dtype=torch.float64, device="cpu")
        else:
            bias = compute_mean_target(rows)
        super().__init__(rows, partial(compute_custom_gradients, function), 1.0, bias, learning_rate, l2)
        self.function = function
        self._initialize_bias()
        self.compute_gradients()

        # A common factor on gradients and hessians leaves the Newton step as it is, and keeps tiny ones quantizable.
        totals = self.buffers.totals
        term_weight = rows.weight_total * rows.output_count
        gradient_scale = compute_scale_factor(float(totals[GRADIENT_TOTAL]) / term_weight)
        if gradient_scale != 1:
            hessian_scale = compute_scale_factor(float(totals[HESSIAN_TOTAL]) / term_weight)
            self.loss_parameter = gradient_scale**0.5 * hessian_scale**0.5
            self.buffers.loss_parameter.fill_(self.loss_parameter)
            self.compute_gradients()
        # The loss may have any scale, so the penalty is in units of the mean hessian.
        self.penalty *= float(totals[HESSIAN_TOTAL]) / term_weight

    def set_leaf_values(self, leaves: Leaves) -> None:
        hessians = leaves.hessians + self.penalty
        values = torch.where(hessians > 0, leaves.gradients / hessians, 0)
        values = self._backtrack_by_leaf(values, leaves.get_leaf_of_row(), leaves.sum_by_leaf, self.learning_rate)
        self.shrink_leaf_values(leaves, values)

    def _initialize_bias(self) -> None:
        """Search for the best constant, starting from the mean target, or from 0 if that has the lower loss."""
        buffers = self.buffers
        rows = self.score_state.rows
        compute_losses = partial(compute_row_losses, self.function, buffers)
        sample_weights = rows.get_dense_weights()
        if rows.class_count == 2:
            require_signed_targets(self._compute_mean_loss)
        loss_at_mean = compute_losses(buffers.scores) @ sample_weights
        loss_at_zero = compute_losses(0 * buffers.scores) @ sample_weights
        if loss_at_zero < loss_at_mean or not loss_at_mean.isfinite():  # the scores may be logarithms, for example
            self.bias.zero_()
        buffers.scores.copy_(self.bias[:, None])
        self.compute_gradients()  # raises if the loss is not differentiable
        require_lower_bound(compute_losses, buffers.scores, buffers.targets, rows.class_count)
        if rows.output_count == 1:
            self.bias[0] = find_best_constant(compute_losses, sample_weights, float(self.bias))
        else:
            self._fit_bias_by_newton_steps()
        buffers.scores.copy_(self.bias[:, None])

    def _compute_mean_loss(self, score: float, target: float) -> float:
        """Return the mean loss when every row has the same `score` and `target`."""
        buffers = self.buffers._replace(targets=torch.full_like(self.buffers.targets, target))
        return float(compute_row_losses(self.function, buffers, torch.full_like(buffers.scores, score)).mean())

    def _fit_bias_by_newton_steps(self) -> None:
        buffers = self.buffers
        leaf_of_row = torch.zeros_like(buffers.targets, dtype=torch.int64)
        for _ in range(BIAS_NEWTON_STEPS):
            buffers.scores.copy_(self.bias[:, None])
            self.compute_gradients()
            step = (buffers.gradients.sum(1) / buffers.hessians.sum(1)).nan_to_num_(0)[None]
            step = self._backtrack_by_leaf(step, leaf_of_row, lambda values: values.sum().view(1, 1), 1.0)
            self.bias += step[0].cpu()

    def _backtrack_by_leaf(
        self, values: Tensor, leaf_of_row: Tensor, sum_by_leaf: Callable[[Tensor], Tensor], learning_rate: float
    ) -> Tensor:
        """Halve each leaf's `values` until `learning_rate` times them does not raise its loss beyond rounding error."""
        buffers = self.buffers
        rows = self.score_state.rows
        current_losses = compute_row_losses(self.function, buffers, buffers.scores)
        loss_limits = current_losses + rows.tolerance * current_losses.abs()
        sample_weights = rows.get_dense_weights()
        for _ in range(MAX_BACKTRACKING_STEPS):
            scores = buffers.scores + (learning_rate * values).index_select(0, leaf_of_row).T
            changes = (compute_row_losses(self.function, buffers, scores) - loss_limits) * sample_weights
            is_finite = changes.isfinite()
            is_worse = sum_by_leaf(changes.nan_to_num(0, 0, 0)) > 0
            if not is_finite.all():
                is_worse[leaf_of_row[~is_finite]] = True
            if not is_worse.any():
                return values
            values = torch.where(is_worse, values / 2, values)
        return torch.where(is_worse, 0, values)


def compute_row_losses(function: LossFunction, buffers: GradientBuffers[Tensor], scores: Tensor) -> Tensor:
    """Call `function` on copies of the (outputs, rows) `scores` and the targets, since it may modify its arguments."""
    has_one_output = len(scores) == 1
    row_count = len(buffers.targets)
    targets = buffers.targets.clone() if has_one_output else buffers.targets.long()
    with torch.set_grad_enabled(scores.requires_grad):
        losses = function((scores[0] if has_one_output else scores.T).clone(), targets)
    if not isinstance(losses, Tensor) or losses.shape != (row_count,):
        actual = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else f"a {type(losses).__name__}"
        raise ValueError(
            f"loss returned {actual} for {row_count} rows; return a tensor of one loss per row (reduction='none')."
        )
    return losses.double()


def compute_custom_gradients(function: LossFunction, buffers: GradientBuffers[Tensor]) -> None:
    """Store the losses in `buffers`, with their negative gradients and hessians times `buffers.loss_parameter`."""
    with torch.inference_mode(False), torch.enable_grad():
        scores = buffers.scores.clone().requires_grad_()
        losses = compute_row_losses(function, buffers, scores)
        if not losses.requires_grad:
            raise ValueError("loss has no gradient; compute it from the scores with torch operations.")
        gradients = differentiate_sum(losses, scores, create_graph=True)
        hessians = compute_hessians(gradients, scores)
    losses = losses.detach()
    gradients = gradients.detach()
    is_finite = losses.isfinite() & gradients.isfinite().all(0)
    if not is_finite.all():
        row = int((~is_finite).byte().argmax())
        raise ValueError(
            f"loss or its gradient is not finite at score {scores[:, row].squeeze().tolist()} and target"
            f" {float(buffers.targets[row])}; make it finite there."
        )
    scale = buffers.loss_parameter
    gradients = gradients * scale
    hessians = hessians.nan_to_num(0, posinf=0, neginf=0) * scale
    hessians = replace_nonpositive_hessians(losses * scale, gradients, hessians, buffers.sample_weights)
    store_gradients(buffers, losses, hessians, -gradients)


def compute_hessians(gradients: Tensor, scores: Tensor) -> Tensor:
    """Return the diagonal hessians, or zeros if an operation of the loss has no second derivative in torch."""
    try:
        # Rows are independent, so the gradient of an output's gradients holds that output's hessians.
        return torch.stack([differentiate_sum(gradients[k], scores)[k] for k in range(len(scores))])
    except RuntimeError as error:
        if "not implemented" not in str(error):  # torch does not raise a specific type for every such operation
            raise
        return torch.zeros_like(scores)


def differentiate_sum(outputs: Tensor, scores: Tensor, create_graph: bool = False) -> Tensor:
    """Return the gradient of the sum of `outputs` with respect to `scores`."""
    if not outputs.requires_grad:
        return torch.zeros_like(scores)
    return torch.autograd.grad(
        outputs.sum(), scores, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )[0]


def replace_nonpositive_hessians(losses: Tensor, gradients: Tensor, hessians: Tensor, sample_weights: Tensor) -> Tensor:
    """Where the loss is linear or concave, substitute the hessian whose Newton step would take it to 0 on average.

    Rows with a zero gradient get it too. Otherwise a split could not gain by separating them from the others.
    """
    is_convex = hessians > 0
    weights = (~is_convex & (gradients != 0)) * (sample_weights if len(sample_weights) else 1.0)
    substitute = (weights * gradients.square()).sum() / (weights * losses.abs()).sum()
    hessians = torch.where(is_convex, hessians, substitute.nan_to_num(0, posinf=1.0))
    return hessians.clamp(min=MIN_RELATIVE_HESSIAN * hessians.mean())


def require_signed_targets(compute_loss: Callable[[float, float], float]) -> None:
    """Raise a ValueError if a two-class loss, given as a function of one score and target, expects 0 and 1.

    Such a loss rewards a negative score on target 0 as it does a positive one on target 1, and treats −1 otherwise.
    """

    def probe_loss(score: float, target: float) -> float:
        try:
            return compute_loss(score, target)
        except DOMAIN_ERRORS:
            return torch.nan

    confident_loss = probe_loss(-CONFIDENT_SCORE, 0.0)
    tolerance = MIN_DECREASE * (probe_loss(0.0, 0.0) - confident_loss)
    rewards_zero = tolerance > 0 and abs(confident_loss - probe_loss(CONFIDENT_SCORE, 1.0)) < tolerance
    if not rewards_zero:
        return
    if not all(abs(probe_loss(score, -1.0) - probe_loss(score, 0.0)) < tolerance for score in (-1.0, 1.0)):
        raise ValueError(f"loss expects targets of 0 and 1. {TARGET_CONVENTION}")


def require_lower_bound(compute_losses: RowLosses, scores: Tensor, targets: Tensor, class_count: int) -> None:
    """Raise a ValueError if a row's loss keeps decreasing as one of its `scores` tends to ±infinity."""
    initial_losses = compute_losses(scores)
    target_scale = max(1.0, float(targets.abs().max()))
    min_decrease = MIN_DECREASE * initial_losses.abs().mean()

    def probe_losses(output: int, score: float) -> Tensor:
        try:
            return compute_losses(scores.index_fill(0, targets.new_tensor([output], dtype=torch.int64), score))
        except DOMAIN_ERRORS:
            return torch.full_like(initial_losses, torch.nan)

    for output, sign in product(range(len(scores)), (-1.0, 1.0)):
        near = probe_losses(output, sign * NEAR_PROBE * target_scale)
        far = probe_losses(output, sign * FAR_PROBE * target_scale)
        is_decreasing = (near < initial_losses) & (far <= near - min_decrease) & ((far < near) | far.isneginf())
        if not is_decreasing.any():
            continue
        is_unbounded = is_decreasing & (probe_losses(output, sign * MAX_SCORE) <= far - min_decrease)
        if is_unbounded.any():
            remedy = "Pass a loss that has a minimum for every target, or drop such rows."
            raise ValueError(
                f"loss is unbounded below: for target {float(targets[is_unbounded][0]):g} it decreases without limit"
                f" as the score tends to {sign * torch.inf}. {TARGET_CONVENTION if class_count == 2 else remedy}"
            )


def find_best_constant(compute_losses: RowLosses, sample_weights: Tensor, start: float) -> float:
    """Return the score that minimizes a single-output loss, searching in the descent direction from `start`.

    It bisects the ordered float64 values on the sign of the gradient, which takes 64 steps at any scale.
    """

    def compute_loss_and_gradient(score: float) -> tuple[float, float]:
        with torch.inference_mode(False), torch.enable_grad():
            scores = torch.full((1, len(sample_weights)), score, dtype=torch.float64, device=sample_weights.device)
            try:
                losses = compute_losses(scores.requires_grad_())
            except DOMAIN_ERRORS:
                return torch.nan, torch.nan
            (gradients,) = torch.autograd.grad(losses.sum(), scores, materialize_grads=True)
        return float(losses.detach() @ sample_weights), float(gradients[0] @ sample_weights)

    start_loss, start_gradient = compute_loss_and_gradient(start)
    if not start_gradient:
        return start
    direction = -1.0 if start_gradient > 0 else 1.0
    loss_limit = start_loss + 1e-12 * abs(start_loss)
    inner = encode_ordinal(start)
    outer = encode_ordinal(direction * MAX_SCORE)
    while abs(outer - inner) > 1:
        middle = (inner + outer) // 2
        loss, gradient = compute_loss_and_gradient(decode_ordinal(middle))
        if loss <= loss_limit and direction * gradient < 0:
            inner = middle
        else:
            outer = middle
    # At a kink, or with constant targets, the first score whose gradient does not descend is the exact minimum.
    outer_loss, outer_gradient = compute_loss_and_gradient(decode_ordinal(outer))
    is_outer_valid = outer_loss <= loss_limit and abs(outer_gradient) < torch.inf
    return decode_ordinal(outer if is_outer_valid else inner)


def encode_ordinal(value: float) -> int:
    """Return the index of `value` among all float64 values in ascending order, with 0.0 at index 0."""
    magnitude = int.from_bytes(struct.pack(">d", abs(value)))
    return magnitude if value >= 0 else -magnitude


def decode_ordinal(ordinal: int) -> float:
    magnitude: float = struct.unpack(">d", abs(ordinal).to_bytes(8))[0]
    return magnitude if ordinal >= 0 else -magnitude
