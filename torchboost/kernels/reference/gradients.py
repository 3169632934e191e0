"""Evaluates a loss on gradient buffers, and computes leaf values by a leaf step or as weighted quantiles."""

import torch
from torch import Tensor

from torchboost.kernels.backend import LeafStep, Loss
from torchboost.kernels.buffers import GradientBuffers, is_by_class
from torchboost.kernels.tree_formulas import compute_quantile_thresholds


def compute_gradients(loss: Loss, buffers: GradientBuffers[Tensor]) -> None:
    scores, targets = get_scores_and_targets(buffers)
    log_sum = buffers.scores.logsumexp(0) if loss.softmax else None
    store_gradients(buffers, *loss.formula(scores, targets, log_sum, buffers.loss_parameter))


def get_scores_and_targets(buffers: GradientBuffers[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the scores and targets in the shape of the gradients, as the arguments of a `Loss`."""
    scores, targets = buffers.scores, buffers.targets[None]
    if is_by_class(buffers):
        return scores.gather(0, targets.long()), torch.ones_like(targets)
    if len(scores) > 1:
        return scores, (targets == torch.arange(len(scores), device=scores.device)[:, None]).double() * 2 - 1
    return scores, targets


def store_gradients(buffers: GradientBuffers[Tensor], losses: Tensor, hessians: Tensor, gradients: Tensor) -> None:
    """Fill in the buffers from values that have not yet been multiplied by the sample weights."""
    weights = buffers.sample_weights if len(buffers.sample_weights) else 1.0
    buffers.hessians[:] = hessians * weights
    buffers.gradients[:] = gradients * weights
    errors = (compute_margins(buffers) <= 0).double()
    squared_errors = (buffers.targets - buffers.scores[0]).square()
    terms = losses * weights, errors * weights, squared_errors * weights, buffers.hessians, buffers.gradients.abs()
    torch.stack([term.sum() for term in terms], out=buffers.totals)


def compute_margins(buffers: GradientBuffers[Tensor]) -> Tensor:
    """Return y·F or, with several outputs, half of the true class score minus the highest other score."""
    scores = buffers.scores
    if len(scores) == 1:
        return buffers.targets * scores[0]
    labels = buffers.targets.long()[None]
    return (scores.gather(0, labels)[0] - scores.scatter(0, labels, -torch.inf).amax(0)) / 2


def run_leaf_step(step: LeafStep) -> None:
    """Treat the unused leaves as padding, so that nothing is read from the device."""
    leaves = torch.arange(len(step.leaf_values), device=step.leaf_values.device)
    valid_mask = (leaves < step.leaf_count)[:, None].expand_as(step.leaf_values)
    tables = [torch.where(valid_mask, table, 0) for table in step.tables]
    leaf_values, state = step.formula(*tables, valid_mask, *step.vectors)
    step.leaf_values.copy_(leaf_values)
    step.state.copy_(torch.stack(state))


def compute_quantiles(
    values: Tensor, weights: Tensor, groups: Tensor | None, group_count: int, quantile: float
) -> Tensor:
    """Sort by value and then by group. No shape depends on the data, so a device graph can record this."""
    order = values.argsort()
    boundaries = torch.arange(group_count + 1, device=values.device)
    if groups is None:
        boundaries *= len(values)
    else:
        key_dtype = torch.int16 if group_count < 2**15 else torch.int32  # a radix sort makes a pass for each byte
        sorted_groups, group_order = groups.to(key_dtype)[order].sort(stable=True)
        order, boundaries = order[group_order], torch.searchsorted(sorted_groups, boundaries.to(key_dtype))
    cumulative = torch.nn.functional.pad(weights[order].cumsum(0), (1, 0))
    before, totals = cumulative[boundaries[:-1]], cumulative[boundaries].diff()
    goals = torch.stack(compute_quantile_thresholds(totals.double(), quantile)).ceil_().long().minimum(totals)
    positions = (torch.searchsorted(cumulative, before + goals) - 1).clamp_(min=0)
    return torch.where(totals > 0, values[order[positions]].mean(0), 0)
