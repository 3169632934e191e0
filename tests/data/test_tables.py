"""A sparse matrix gives the results of its dense tensor."""

import numpy as np
import pytest
import scipy.sparse
import torch

from tests.support.frames import get_fitted_state
from torchboost import AdaBoost
from torchboost.data import tables

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
RNG = np.random.default_rng(0)
X = torch.from_numpy(RNG.integers(1, 4, (50, 6)) * (RNG.random((50, 6)) < 0.4)).float()
Y = (X[:, 0] + X[:, 1] > X[:, 2]).long()


def create_csr_with_duplicates(x):
    """Returns a CSR matrix that stores each entry as two halves."""
    csr = scipy.sparse.csr_array(x.numpy())
    return scipy.sparse.csr_array((csr.data.repeat(2) / 2, csr.indices.repeat(2), csr.indptr * 2), x.shape)


def create_uncoalesced_coo(x):
    return torch.sparse_coo_tensor(x.nonzero().T.repeat(1, 2), x[x != 0].repeat(2) / 2, x.shape)


SPARSE_CONVERTERS = [
    *(
        torch.Tensor.to_sparse_coo,
        torch.Tensor.to_sparse_csr,
        torch.Tensor.to_sparse_csc,
        create_uncoalesced_coo,
        create_csr_with_duplicates,
    ),
    lambda x: scipy.sparse.csc_matrix(x.numpy().astype(np.uint16)),
    lambda x: scipy.sparse.coo_array(x.numpy()),
    lambda x: scipy.sparse.lil_array(x.numpy()),
]


@pytest.mark.parametrize("convert", SPARSE_CONVERTERS)
@pytest.mark.parametrize("categorical", [(), [1]])
def test_sparse_input_matches_dense_input(convert, categorical, monkeypatch):
    monkeypatch.setattr(tables, "SPARSE_CHUNK_CELLS", 45)
    x = convert(X)
    model = AdaBoost(8).fit(x, Y, validation=(x, Y), categorical=categorical)
    dense = AdaBoost(8).fit(X, Y, validation=(X, Y), categorical=categorical)
    torch.testing.assert_close(get_fitted_state(model), get_fitted_state(dense), rtol=0, atol=0)
    torch.testing.assert_close(list(model.staged(x)), list(dense.staged(X)))
    monkeypatch.setattr(tables, "get_free_bytes", lambda device: 0)
    torch.testing.assert_close((model(x), model.predict_proba(x)), (dense(X), dense.predict_proba(X)))
    assert model.predict(x).tolist() == dense.predict(X).tolist()
    assert model(convert(X[:0])).shape == (0,)


def test_sparse_matrix_is_not_modified():
    AdaBoost(1).fit(x := create_csr_with_duplicates(X), Y)
    assert x.nnz == 2 * X.count_nonzero()


def test_oversized_sparse_input_raises():
    rows = 10**6
    with pytest.raises(ValueError, match=r"take 4,000.00 GB, and 10,000.00 GB .* free. Pass fewer"):
        AdaBoost().fit(scipy.sparse.coo_array((rows, 10**6), dtype=np.float32), np.arange(rows) % 2)
    for shape, message in ((2, 10**6 + 1), "limit is 1,000,000"), ((2**31, 1), "limit is 2,147,483,647"):
        with pytest.raises(ValueError, match=message):
            AdaBoost().fit(scipy.sparse.coo_array(shape), [0, 1])
