"""The bundled and synthetic data sources, and label flipping."""

import numpy as np
import pytest
import sklearn.datasets

from torchboost.cli import datasets


@pytest.mark.parametrize("name", ["breast_cancer", "digits", "diabetes"])
def test_bundled_datasets_equal_those_of_scikit_learn(name):
    x, y = datasets.load_bundled_dataset(name)
    expected = getattr(sklearn.datasets, f"load_{name}")()
    np.testing.assert_allclose(x, expected.data, rtol=1e-12)
    assert y.tolist() == (expected.target if name == "diabetes" else expected.target_names[expected.target]).tolist()


@pytest.mark.parametrize("name", ["breast_cancer", "digits"])
def test_flipping_changes_only_the_marked_training_labels(name):
    clean, noisy, repeated = (datasets.BundledSource(name, flip, 0.25).load(0) for flip in (0, 0.2, 0.2))
    changed = clean["train"].y != noisy["train"].y
    assert changed.tolist() == noisy["train"].is_flipped.tolist()
    assert changed.sum() == round(0.2 * len(changed))
    assert set(noisy["train"].y[changed]) == set(clean["train"].y)
    assert np.array_equal(noisy["train"].y, repeated["train"].y)
    assert np.array_equal(noisy["test"].y, clean["test"].y)


def test_waves_has_the_same_features_for_every_kind_of_target():
    binary_x, binary_y = datasets.generate_waves(2000, 6, seed=0, class_count=2)
    multiclass_x, multiclass_y = datasets.generate_waves(2000, 6, seed=0, class_count=5)
    regression_x, regression_y = datasets.generate_waves(2000, 6, seed=0, class_count=0)
    assert binary_x.tolist() == multiclass_x.tolist() == regression_x.tolist()
    assert binary_y.unique().tolist() == [-1, 1]
    assert multiclass_y.unique().tolist() == [0, 1, 2, 3, 4]
    assert (regression_y.sign() == binary_y).float().mean() > 0.75
