"""A dataset or loader gives the results of its concatenated tensors."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

from tests.support.frames import get_fitted_state
from torchboost import AdaBoost, AdaBoostRegressor
from torchboost.data import loaders

RNG = np.random.default_rng(0)
X = torch.from_numpy(RNG.integers(1, 4, (50, 6)) * (RNG.random((50, 6)) < 0.4)).float()
Y = (X[:, 0] + X[:, 1] > X[:, 2]).long()
WEIGHTS = torch.arange(50.0)


class ListDataset(Dataset):
    def __init__(self, items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, row):
        return self.items[row]


class BufferReusingDataset(IterableDataset):
    """Writes every item into the same tensors."""

    def __init__(self, items):
        self.items = items

    def __iter__(self):
        buffers = None
        for item in self.items:
            assert not torch.is_grad_enabled()
            buffers = buffers or [field.clone() for field in item]
            yield tuple(buffer.copy_(field) for buffer, field in zip(buffers, item, strict=True))


SOURCES = {
    "tensors": TensorDataset,
    "subset": lambda *fields: Subset(TensorDataset(*fields), range(50)),
    "arrays": lambda *fields: ListDataset(zip(*(field.numpy() for field in fields), strict=True)),
    "lists": lambda *fields: ListDataset(zip(*(field.tolist() for field in fields), strict=True)),
    "reused rows": lambda *fields: BufferReusingDataset(zip(*fields, strict=True)),
    "loader": lambda *fields: DataLoader(TensorDataset(*fields), 16),
    "reused batches": lambda *fields: DataLoader(BufferReusingDataset(DataLoader(TensorDataset(*fields), 10)), None),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("fields", [(X, Y), (X, Y, WEIGHTS)], ids=["unweighted", "weighted"])
def test_source_matches_tensors(source, fields, monkeypatch):
    monkeypatch.setattr(loaders, "ROW_CHUNK_SIZE", 16)
    for model in AdaBoost(4), AdaBoostRegressor(2):
        expected = get_fitted_state(model.fit(*fields, validation=fields))
        predicted = model.predict(X)
        torch.testing.assert_close(get_fitted_state(model.fit(source(*fields), validation=source(*fields))), expected)
        assert torch.equal(model.predict(source(*fields)), predicted)


def test_masked_entries_in_items_are_missing():
    assert loaders.read_features(ListDataset(np.ma.masked_equal(X.numpy(), 2))).isnan().equal(X == 2)


def test_items_may_have_text_labels_or_no_labels():
    strings = np.array(["no", "yes"])[Y].tolist()
    dataset = ListDataset(zip(X, strings, strict=True))
    expected = AdaBoost(4).fit(X, strings).predict(X).tolist()
    random_state = torch.get_rng_state()
    assert AdaBoost(4).fit(dataset).predict(ListDataset(X.tolist())).tolist() == expected
    assert torch.equal(torch.get_rng_state(), random_state)
    assert AdaBoost(4).fit(DataLoader(dataset, 7)).predict(DataLoader(X, 7)).tolist() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X,), "no y for x"),
        ((TensorDataset(X, Y), Y), "leave them out"),
        ((TensorDataset(X),), r"is a tuple of 1; make it \(x, y\)"),
        ((ListDataset(X),), "Item 0 of x is a Tensor"),
        ((DataLoader([{"x": X[0], "y": 1}]),), "Batch 0 of x is a dict"),
        ((DataLoader([([1, 2], 0), ([3, 4], 1)], 2),), "has a list as x"),
        ((ListDataset([(X[0], 0), (X[1, :2], 1)]),), r"Item 1 of x has .* \(2,\) .* the first has .* \(6,\)"),
        ((ListDataset([(X[0], 0, 1.0), (X[1], 1)]),), "Item 1 of x has 2 fields"),
        ((ListDataset([(X, Y)]),), "batch_size=None"),
        ((ListDataset([(X[0, 0], 1)]),), "dimension of features"),
        ((ListDataset([(X[0], "a"), (X[1], None), (X[2], "b")]),), "None at row 1"),
        ((ListDataset([]),), "no rows"),
        ((Dataset(),), "without a length"),
    ],
)
def test_invalid_source_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        AdaBoost().fit(*arguments)
