"""Bins from a sample of the rows, which trees use with `exact=False`."""

import numpy as np
import pytest
import torch

from tests.support import tables
from torchboost.kernels.tree_tables import NO_BIN
from torchboost.learners import binning
from torchboost.learners.rows import WeightedRows


def bin_table(x, weights=None, categorical=()):
    x = torch.as_tensor(x)
    weights = None if weights is None else torch.as_tensor(weights).double()
    return binning.bin_rows(x, categorical, WeightedRows(torch.zeros(len(x), device=x.device), 0, weights), exact=False)


@pytest.mark.parametrize("generator", [*tables.GENERATORS, tables.make_categorical])
def test_codes_agree_with_the_thresholds(target, generator, monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_SIZE", 400)
    x, _ = generator(np.random.default_rng(0), 700, 3)
    binned = bin_table(target.to_tensor(x), categorical=tuple(tables.get_categorical_features(generator, 3)))
    matrix = binned.matrix
    arrays = (
        table.cpu().numpy() for table in (matrix.codes, matrix.bin_counts, matrix.missing_bins, binned.boundaries)
    )
    for column, codes, bin_count, missing_bin, boundaries in zip(x.T, *arrays, strict=True):
        is_missing = column != column
        assert (missing_bin != NO_BIN) == is_missing.any()
        assert ((codes == missing_bin) == is_missing).all()
        assert set(codes) == set(range(bin_count))
        for index, (low, high) in enumerate(boundaries[: bin_count - 1]):
            assert (codes[column <= low] <= index).all()
            assert (codes[column >= high] > index).all()


def test_rare_values_get_a_bin_although_the_sample_lacks_them(monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_SIZE", 300)
    x = np.zeros((50_000, 4), np.float32)
    x[7] = 1, -1, np.nan, 3
    x[8:10, 3] = 1, 2
    assert bin_table(x, categorical=(3,)).matrix.bin_counts.tolist() == [2, 2, 2, 4]


def test_a_frequent_value_takes_only_one_bin():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((20_000, 1)) * (rng.random((20_000, 1)) < 0.1)
    matrix = bin_table(x).matrix
    assert matrix.bin_counts.item() > 200
    zero_bins = matrix.codes[0][x[:, 0] == 0].unique()
    assert len(zero_bins) == 1
    assert (matrix.codes[0] == zero_bins).sum() == (x == 0).sum()


def test_an_integer_weight_is_sampled_like_repeated_rows(monkeypatch):
    monkeypatch.setattr(binning, "SAMPLE_SIZE", 500)
    rng = np.random.default_rng(0)
    x = rng.standard_normal((900, 2))
    weights = rng.integers(0, 5, 900)
    assert torch.equal(bin_table(x, weights).boundaries, bin_table(x.repeat(weights, 0)).boundaries)
