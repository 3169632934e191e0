"""The stratified hold-out split."""

import numpy as np
import pytest

from torchboost.data.holdout import choose_holdout_rows


def choose_rows(y, fraction, **options):
    return choose_holdout_rows(np.asarray(y), fraction, np.random.default_rng(0), **{"stratify": True} | options)


def test_split_for_a_seed_never_changes():
    """Interrupted runs from earlier versions are split again when they resume."""
    assert np.flatnonzero(choose_rows(np.arange(20) % 3, 0.3)).tolist() == [6, 7, 8, 11, 12, 16]


@pytest.mark.parametrize(("fraction", "expected"), [(0.25, [10, 2, 0]), (0.99, [39, 7, 0])])
def test_each_class_is_split_and_keeps_a_training_row(fraction, expected):
    y = np.repeat([0, 1, 2], [40, 8, 1])
    assert np.bincount(y[choose_rows(y, fraction)], minlength=3).tolist() == expected


def test_regression_targets_form_one_class():
    assert choose_rows(np.arange(20.0), 0.25, stratify=False).sum() == 5


@pytest.mark.parametrize("top_up", [False, True])
def test_zero_weight_rows_are_ignored(top_up):
    weights = np.array([1, 0, 0, 0, 1, 1, 0, 0])
    is_held_out = choose_rows([0, 0, 0, 0, 1, 1, 1, 2], 0.9, weights=weights, top_up=top_up)
    assert np.flatnonzero(is_held_out).tolist() in ([4], [5])


def test_top_up_reaches_fraction_with_small_classes():
    y = np.arange(30) // 2
    assert not choose_rows(y, 0.2).any()
    held_out_labels = y[choose_rows(y, 0.2, top_up=True)]
    assert len(held_out_labels) == len(set(held_out_labels)) == 6
    assert choose_rows(y, 0.001, top_up=True).sum() == 1
