"""Adapts torch's loss modules to the booster's convention: two classes have one score F and targets of ±1."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn

from torchboost.boosting.custom_loss import LossFunction

Conversion = Callable[[Tensor], Tensor]

# Modules that score one class against the rest: how to convert the log-odds, and the target of a negative row.
BINARY_MODULES: dict[type, tuple[Conversion, float]] = {
    nn.BCEWithLogitsLoss: (lambda logits: logits, 0.0),
    nn.BCELoss: (torch.sigmoid, 0.0),
    nn.SoftMarginLoss: (lambda logits: logits, -1.0),
}
# Modules that take a column per class and class indices: how to convert the logits.
MULTICLASS_MODULES: dict[type, Conversion] = {
    nn.CrossEntropyLoss: lambda logits: logits,
    nn.MultiMarginLoss: lambda logits: logits,
    nn.NLLLoss: partial(torch.log_softmax, dim=1),
}
MULTILABEL_MODULES = nn.MultiLabelMarginLoss, nn.MultiLabelSoftMarginLoss


def is_one_vs_rest(loss: object) -> bool:
    return type(loss) in BINARY_MODULES


def adapt_classification_loss(loss: LossFunction, class_count: int, device: torch.device) -> LossFunction:
    """Adapt a supported loss module. Other callables, including subclasses of those modules, are returned unchanged."""
    supported_modules = BINARY_MODULES | MULTICLASS_MODULES
    if not isinstance(loss, nn.Module) or type(loss) not in supported_modules:
        # With two classes, an elementwise module such as nn.MSELoss can compare the scores with targets of ±1.
        if type(loss).__module__ == nn.MSELoss.__module__ and (class_count > 2 or type(loss) in MULTILABEL_MODULES):
            raise ValueError(
                f"loss is {type(loss).__name__}, which does not take one class index per row; pass a function of scores"
                f" and targets, or one of {', '.join(module.__name__ for module in supported_modules)}."
            )
        return loss
    module = deepcopy(loss).to(device, torch.float64)  # its class weights must match the scores
    return partial(compute_binary_loss if is_one_vs_rest(module) else compute_multiclass_loss, module)


def compute_binary_loss(module: nn.Module, scores: Tensor, targets: Tensor) -> Tensor:
    """Return each row's loss. With more than two classes, it is the sum of the one-vs-rest losses."""
    convert, negative_target = BINARY_MODULES[type(module)]
    is_positive = targets > 0 if scores.ndim == 1 else nn.functional.one_hot(targets, scores.shape[1]).bool()
    losses: Tensor = module(convert(2 * scores), torch.where(is_positive, 1.0, negative_target).double())
    return losses.sum(1) if losses.ndim == 2 else losses


def compute_multiclass_loss(module: nn.Module, scores: Tensor, targets: Tensor) -> Tensor:
    if scores.ndim == 1:
        scores, targets = torch.stack([-scores, scores], 1), (targets > 0).long()
    losses: Tensor = module(MULTICLASS_MODULES[type(module)](scores), targets)
    return losses
