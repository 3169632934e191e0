"""Reads a torch `Dataset`, whose items are rows, or a `DataLoader`, whose items are batches of rows.

An item has up to three fields: x, y and the sample weight. A batch is a list of those fields for several rows, in which
x is a tensor, and y and the weights are tensors or lists.
"""

from collections.abc import Iterator, Sequence, Sized
from itertools import chain
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from torchboost.data.tables import DenseTable

ROW_CHUNK_SIZE = 1024  # single rows are concatenated in chunks, since a tensor object is larger than a short row


def is_dataset_or_loader(x: Any) -> bool:
    return isinstance(x, Dataset | DataLoader)


def read_features(x: Any) -> Any:
    """Returns the features of all items if `x` is a dataset or loader, and otherwise `x` itself."""
    return read_fields(x, "x", has_targets=False)[0] if is_dataset_or_loader(x) else x


def read_labeled_data(x: Any, y: Any, weights: Any, name: str) -> tuple[Any, Any, Any]:
    """Returns (x, y, weights): the fields of the items if `x` is a dataset or loader, and otherwise the arguments."""
    if not is_dataset_or_loader(x):
        if y is None:
            raise ValueError(f"There is no y for {name}; pass one, unless {name} is a Dataset or DataLoader of (x, y).")
        return x, y, weights
    if y is not None or weights is not None:
        raise ValueError(f"{name} is a {type(x).__name__}, so y and weights come from its items; leave them out.")
    fields = read_fields(x, name, has_targets=True)
    return fields[0], fields[1], fields[2] if len(fields) == 3 else None


@torch.no_grad()
def read_fields(source: Any, name: str, has_targets: bool) -> list[Any]:
    """Reads `source` once into a single batch, which has only x unless `has_targets`."""
    if type(source) is TensorDataset:
        return list(split_item(source.tensors, f"Each item of {name}", has_targets))
    is_batched = isinstance(source, DataLoader)
    chunks: list[list[Any]] = []
    pending_batches: list[list[Any]] = []
    first_layout = None
    for index, item in enumerate(iterate_items(source, name)):
        item_name = f"{'Batch' if is_batched else 'Item'} {index} of {name}"
        batch = copy_to_batch(split_item(item, item_name, has_targets), item_name, is_batched)
        layout = f"{len(batch)} fields and rows of shape {tuple(batch[0].shape[1:])} on {batch[0].device}"
        if first_layout is None:
            first_layout = layout
        elif layout != first_layout:
            raise ValueError(f"{item_name} has {layout}, but the first has {first_layout}; make them match.")
        pending_batches.append(batch)
        if not is_batched and len(pending_batches) == ROW_CHUNK_SIZE:
            chunks.append(concatenate_batches(pending_batches))
            pending_batches = []
    if first_layout is None:
        raise ValueError(f"{name} has no rows; pass at least one. An iterator can be read only once.")
    return concatenate_batches(chunks + pending_batches)


def iterate_items(source: Any, name: str) -> Iterator[Any]:
    """Iterates without wrapping a dataset in a `DataLoader`, which would advance torch's global random state."""
    if isinstance(source, DataLoader | IterableDataset):
        return iter(source)
    if not isinstance(source, Sized):
        raise ValueError(f"{name} is a Dataset without a length; give it __len__, or make it an IterableDataset.")
    return (source[row] for row in range(len(source)))  # type: ignore[index]


def split_item(item: Any, item_name: str, has_targets: bool) -> tuple[Any, ...]:
    """Returns an item's fields: (x, y) or (x, y, weight) if `has_targets`, and otherwise (x,)."""
    has_fields = isinstance(item, tuple | list) and len(item) > 0 and not isinstance(item[0], Number)
    if not has_targets and not isinstance(item, dict):
        return (item[0] if has_fields else item,)
    if not has_fields or len(item) not in (2, 3):
        actual = f"{type(item).__name__} of {len(item)}" if isinstance(item, tuple | list) else type(item).__name__
        expected = "(x, y) or (x, y, weight), where x holds the features" if has_targets else "x or (x, ...)"
        raise ValueError(f"{item_name} is a {actual}; make it {expected}.")
    return tuple(item)


def copy_to_batch(fields: tuple[Any, ...], item_name: str, is_batched: bool) -> list[Any]:
    """Converts an item's fields to a batch. It copies them, since a producer may reuse their memory."""
    if is_batched and not isinstance(fields[0], Tensor | np.ndarray):
        raise ValueError(f"{item_name} has a {type(fields[0]).__name__} as x; make it one tensor of (rows, features).")
    item_x = DenseTable(fields[0], item_name).to_tensor(copy_as_float=False).clone()
    x = item_x if is_batched else item_x[None]
    if x.ndim < 2:
        raise ValueError(f"{item_name} has x of shape {tuple(item_x.shape)}; give it a dimension of features.")
    batch: list[Any] = [x]
    for field, field_name in zip(fields[1:], ("y", "weight"), strict=False):
        values = (
            field.detach().flatten().clone() if isinstance(field, Tensor) else np.array(field, object).ravel().tolist()
        )
        if len(values) != len(x):
            fix = (
                "pass one per row" if is_batched else "if items are batches, pass DataLoader(dataset, batch_size=None)"
            )
            raise ValueError(f"{item_name} has {len(values)} values of {field_name} for {len(x)} row(s); {fix}.")
        batch.append(values)
    return batch


def concatenate_batches(batches: list[list[Any]]) -> list[Any]:
    return [concatenate_field(chunks) for chunks in zip(*batches, strict=True)]


def concatenate_field(chunks: Sequence[Any]) -> Tensor | list[Any]:
    """Returns a tensor if all chunks are tensors, and otherwise a list."""
    if all(isinstance(chunk, Tensor) for chunk in chunks):
        return torch.cat(list(chunks))
    return list(chain.from_iterable(chunk.tolist() if isinstance(chunk, Tensor) else chunk for chunk in chunks))
