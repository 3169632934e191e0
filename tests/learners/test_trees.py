"""Operations on the flat node arrays of fitted trees."""

import numpy as np
import pytest
import torch

from tests.support import tables
from torchboost import AdaBoost
from torchboost.learners.trees import Trees


def fit_trees(rounds):
    rng = np.random.default_rng(0)
    x, y = tables.make_categorical(rng, 300, 3)
    model = AdaBoost(rounds, algorithm="discrete", depth=3)
    return model.fit(x, tables.split_into_classes(rng, x, y, 3), categorical=[0, 2]).trees


def test_truncating_gives_the_trees_of_a_shorter_fit():
    trees = fit_trees(5)
    torch.testing.assert_close(trees.truncate(2), fit_trees(2), rtol=0, atol=0)
    torch.testing.assert_close(trees.truncate(0), Trees.create_empty(3))


def test_concatenated_trees_are_valid_and_keep_their_order():
    first, second = fit_trees(2), fit_trees(3)
    trees = first.concatenate(second)
    trees.validate(3, 3, (0, 2))
    assert trees.compute_depths().tolist() == [*first.compute_depths(), *second.compute_depths()]
    torch.testing.assert_close(trees.truncate(2), first, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["threshold", "remainder", "gain", "votes"])
def test_validation_names_the_tensor_that_contains_nan(name):
    trees = fit_trees(1)
    getattr(trees, name)[0] = torch.nan
    with pytest.raises(ValueError, match=f"tensor '{name}' contains NaN"):
        trees.validate(3, 3, (0, 2))
