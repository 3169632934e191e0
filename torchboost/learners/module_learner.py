"""An adapter that trains any torch module as a weak learner."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

EMBEDDING_TYPES = nn.Embedding, nn.EmbeddingBag
MIN_PREDICTION_BATCH_SIZE = 4096


class ModuleLearner(nn.Module):
    """A `Learner` that trains a module to minimize the weighted cross-entropy or squared error of its outputs.

    A classifier must output one logit per class, or a single logit for two classes. A regressor must have one output,
    and is trained on targets standardized to mean 0 and variance 1.

    Args:
        module: A new module. Only its parameters that require gradients are trained.
        epochs: The number of passes over the training rows.
        lr: The optimizer's learning rate.
        batch_size: The maximum number of rows in a batch.
        optimizer: A function that is called as `optimizer(parameters, lr=lr)`, such as an optimizer class.

    Raises:
        TypeError: If `module` is not an `nn.Module`.
        ValueError: If `epochs` or `batch_size` is less than 1.

    Examples:
        >>> import torch
        >>> from torchboost import AdaBoost, ModuleLearner
        >>> x, y = torch.tensor([[-2.0], [-1.0], [1.0], [2.0]]), torch.tensor([0, 0, 1, 1])
        >>> model = AdaBoost(2, learner=lambda: ModuleLearner(torch.nn.Linear(1, 2), lr=0.3))
        >>> model.fit(x, y).predict(x).tolist()
        [0, 0, 1, 1]
    """

    # The mean and the standard deviation of a regressor's targets. The names are keys in saved models.
    centre: Tensor
    spread: Tensor  # 0 for a classifier

    def __init__(
        self,
        module: nn.Module,
        epochs: int = 20,
        lr: float = 0.03,
        batch_size: int = 256,
        optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.Adam,
    ) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise TypeError(f"module is a {type(module).__name__}; pass an instance of torch.nn.Module.")
        for name, value in ("epochs", epochs), ("batch_size", batch_size):
            if value < 1:
                raise ValueError(f"{name} is {value!r}; pass an integer of at least 1.")
        self.module = module
        self.epochs = epochs
        self.lr = lr
        self.batch_size = batch_size
        self.optimizer = optimizer
        self.register_buffer("centre", torch.zeros((), dtype=torch.float64))
        self.register_buffer("spread", torch.zeros((), dtype=torch.float64))
        self.eval()

    def fit(self, x: Tensor, y: Tensor, weights: Tensor) -> None:
        """Move the module to the device of `x` and train it.

        Args:
            x: The training rows.
            y: Integer class indices from 0, or floating-point regression targets.
            weights: Row weights with mean 1.

        Raises:
            ValueError: If the module's number of outputs does not suit `y`.
        """
        self.to(x.device).train()
        if y.is_floating_point():
            self.centre = (weights * y).mean()
            self.spread = (weights * (y - self.centre).square()).mean().sqrt().clamp(min=torch.finfo(y.dtype).tiny)
            y = (y - self.centre) / self.spread
        parameters = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        optimizer = self.optimizer(parameters, lr=self.lr)
        # The batches have nearly equal sizes, because batch normalization fails on a last batch of one row.
        batch_count = (len(x) + self.batch_size - 1) // self.batch_size
        with torch.enable_grad():
            for _ in range(self.epochs):
                for rows in torch.randperm(len(x), device=x.device).tensor_split(batch_count):
                    losses = compute_row_losses(self(x[rows]), y[rows])
                    (losses * weights[rows].to(losses.dtype)).mean().backward()
                    optimizer.step()
                    optimizer.zero_grad()
        self.eval()

    def predict(self, x: Tensor) -> Tensor:
        """Evaluate the trained module in batches.

        Args:
            x: The rows, on any device.

        Returns:
            A regressor's values in the units of its targets, the class indices of a classifier with one logit, or
            otherwise the (rows, classes) logits.
        """
        batches = x.split(max(MIN_PREDICTION_BATCH_SIZE, self.batch_size))
        outputs = torch.cat([self(batch.to(self.centre.device)) for batch in batches])
        if self.spread:
            return outputs.double() * self.spread + self.centre
        return outputs if outputs.ndim == 2 and outputs.shape[1] > 1 else (outputs > 0).long()

    def forward(self, x: Tensor) -> Any:
        """Call the module on `x` in the dtype of its parameters, or as int64 if it has an embedding for integers."""
        if not x.is_floating_point() and any(isinstance(child, EMBEDDING_TYPES) for child in self.module.modules()):
            return self.module(x.long())
        return self.module(x.to(next(self.module.parameters()).dtype))


def compute_row_losses(outputs: Tensor, y: Tensor) -> Tensor:
    outputs = outputs.reshape(len(y), -1)
    if y.is_floating_point():
        if outputs.shape[1] != 1:
            raise ValueError(
                f"The module has {outputs.shape[1]} outputs, but this algorithm fits regressors; give it one output."
            )
        return (outputs[:, 0] - y.to(outputs.dtype)).square()
    if outputs.shape[1] == 1:
        outputs = functional.pad(outputs, (1, 0))
    if y.max() >= outputs.shape[1]:
        raise ValueError(f"The module has too few outputs for class {int(y.max())}; give it one for each class.")
    return functional.cross_entropy(outputs, y, reduction="none")
