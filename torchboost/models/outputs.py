"""Converts scores to the outputs of the prediction methods.

Scores are float64 and have shape (rows, outputs). There is one output for regression and for two classes, and otherwise
one for each class. Every function here must be traceable by `torch.jit.trace` and `torch.export`.
"""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from torchboost.data.tables import BatchShape


def has_one_output(scores: Tensor) -> bool:
    """Avoids `scores.shape[1] == 1`, for which `torch.jit.trace` warns."""
    return scores.squeeze(1).ndim == 1


def format_scores(scores: Tensor, dtype: torch.dtype, copy: bool = False) -> Tensor:
    """Cast the scores to `dtype`, and remove the output dimension if its size is 1."""
    squeezed = scores.squeeze(1)  # ONNX rejects this for several outputs, so it must then stay unused
    return (squeezed if squeezed.ndim == 1 else scores).to(dtype, copy=copy)


def compute_class_indices(scores: Tensor) -> Tensor:
    """Return the index of each row's predicted class. A tie gives the lowest index."""
    return (scores[:, 0] > 0).long() if has_one_output(scores) else scores.argmax(1)


def compute_logits(scores: Tensor, one_against_rest: bool) -> Tensor:
    """Return logits of shape (rows, classes), whose softmax is the probabilities."""
    if has_one_output(scores):
        return torch.cat([-scores, scores], 1)
    return torch.nn.functional.logsigmoid(2 * scores) if one_against_rest else scores


def compute_probabilities(scores: Tensor, one_against_rest: bool) -> Tensor:
    logits = compute_logits(scores, one_against_rest)
    return torch.sigmoid(2 * logits) if has_one_output(scores) else logits.softmax(1)


def unflatten_batch[Result: Tensor | NDArray[Any]](result: Result, batch_shape: BatchShape) -> Result:
    """Restore the leading dimensions that `flatten_batch` removed from the input."""
    if batch_shape is None:
        return result
    return result.reshape((*batch_shape, *result.shape[1:]))  # type: ignore[return-value]
