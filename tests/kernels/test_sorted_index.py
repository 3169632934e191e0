"""Each backend's `SortedIndex`, compared with the reference backend's and with its definition."""

import math

import numpy as np
import pytest
import torch

from tests.support import tables
from tests.support.backends import build_test_index, get_codes_by_feature
from torchboost.kernels import reference
from torchboost.kernels.sorted_index import ROW_MASK

BIN_COUNT = 64


@pytest.mark.slow
@pytest.mark.parametrize("generator", [*tables.GENERATORS, tables.make_categorical])
def test_index_matches_reference_and_definition(target, generator, set_thread_count):
    set_thread_count(2)
    rng = np.random.default_rng(0)
    feature_count = 5 if target.is_interpreted else 57
    x = torch.from_numpy(generator(rng, 5000, feature_count)[0])
    rows = torch.from_numpy(rng.permutation(5000)[:4801])
    categorical = tables.get_categorical_features(generator, feature_count)
    index = build_test_index(target.backend, target.to_tensor(x), target.to_tensor(rows), BIN_COUNT, categorical)
    expected = build_test_index(reference, x, rows, BIN_COUNT, categorical)
    assert torch.equal(index.missing_counts.cpu(), x[rows].isnan().sum(0))
    assert torch.equal(index.starts.cpu(), expected.starts)
    assert torch.equal(index.has_multiple_values.cpu(), expected.has_multiple_values)
    assert torch.equal(get_codes_by_feature(index), get_codes_by_feature(expected))

    order = (index.order & ROW_MASK).long().cpu()
    values = x[rows].T.gather(1, order)
    codes = get_codes_by_feature(index).gather(1, order)
    assert (order.sort().values == torch.arange(len(rows))).all()
    assert ((values[:, :-1] <= values[:, 1:]) | values[:, 1:].isnan()).all()
    assert torch.equal(index.order[:, :-1].cpu() < 0, (values[:, :-1] == values[:, 1:]) | values[:, :-1].isnan())
    for feature, starts in enumerate(expected.starts):
        assert torch.equal(codes[feature], torch.arange(BIN_COUNT).repeat_interleave(starts.diff()))
        bins = np.split(values[feature].numpy(), starts[1:-1].tolist())
        for bin_values, has_multiple_values in zip(bins, expected.has_multiple_values[feature].tolist(), strict=True):
            distinct_values, counts = np.unique(bin_values, return_counts=True)
            assert has_multiple_values == (len(counts) > 1)
            if has_multiple_values:  # a frequent value, a category and the missing values each get a separate bin
                assert counts.max() <= 2 * math.ceil(len(rows) / BIN_COUNT)
                assert feature not in categorical
                assert not np.isnan(distinct_values).any()


@pytest.mark.parametrize("generator", [tables.make_gaussian, tables.make_mostly_zero, tables.make_missing])
def test_rows_with_counts_are_binned_like_repeated_rows(target, generator):
    rng = np.random.default_rng(0)
    x = target.to_tensor(generator(rng, 500, 6)[0])
    counts = target.to_tensor(rng.integers(1, 40, 500) ** 2 // 40 + 1, torch.int32)
    rows = target.to_tensor(np.arange(500))
    codes = get_codes_by_feature(build_test_index(target.backend, x, rows, 16, counts=counts))
    expected = get_codes_by_feature(build_test_index(target.backend, x, rows.repeat_interleave(counts), 16))
    assert torch.equal(codes.repeat_interleave(counts.cpu(), 1), expected)


@pytest.mark.parametrize("count", [16, 4_200_000])  # the larger one makes the total count need 32 bits
def test_missing_values_get_a_separate_bin_with_any_counts(target, count):
    x = target.to_column(np.where(np.arange(1000) % 10, np.arange(1000), np.nan))
    rows = target.to_tensor(np.arange(1000))
    counts = target.to_tensor(np.full(1000, count), torch.int32)
    index = build_test_index(target.backend, x, rows, 16, counts=counts)
    assert index.starts[0].tolist() == [*range(0, 901, 60), 1000]
