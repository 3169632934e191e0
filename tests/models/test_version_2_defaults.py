"""A fit saved in format version 2 resumes with the defaults that it began with.

The fixtures are fits of `ROUNDS` rounds on `X`, stopped after three.
"""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from torchboost import AdaBoost, GradientBoosting, load

FORMAT_2, FORMAT_3 = (Path(__file__).parents[1].joinpath("fixtures", f"format_{version}") for version in (2, 3))
ROUNDS = 8
X = np.stack([np.arange(60.0), np.arange(60.0) * 7 % 11], 1)
LABELS = (X[:, 0] // 15 + (X[:, 1] > 7)).astype(int) % 4
SAMME_DATA = {"x": X, "y": LABELS, "validation": (X + 1, LABELS)}


def load_state_dict(path):
    model = AdaBoost()
    model.load_state_dict(safetensors.torch.load_file(path))
    return model


def load_with_default_algorithm(path):
    """As the train command does when the same command line is run again with resume=."""
    model = load(path)
    model.algorithm = None
    return model


@pytest.mark.parametrize(
    "load_model",
    [
        load,
        load_state_dict,
        load_with_default_algorithm,
        lambda path: pickle.loads(path.with_suffix(".pickle").read_bytes()),
    ],
)
def test_adaboost_resumes_as_samme_with_minimum_error_stumps_and_the_error_monitor(load_model, tmp_path):
    model = load_model(FORMAT_2 / "samme.safetensors")
    assert model.start(**SAMME_DATA, resume=True).advance(1) == 1
    model.save(tmp_path / "model")  # format version 3 must keep the old defaults too
    model = load(tmp_path / "model").fit(**SAMME_DATA, resume=True)
    expected = AdaBoost(ROUNDS, algorithm="discrete", criterion="error", patience=5, monitor="error").fit(**SAMME_DATA)
    assert model.fitted_algorithm == "discrete"
    assert torch.equal(model.predict_proba(X), expected.predict_proba(X))
    torch.testing.assert_close(model.history, expected.history)


@pytest.mark.parametrize(("loss", "min_leaf_rows"), [("squared", 1), ("huber", 20)])
def test_gradient_boosting_resumes_with_its_leaf_size(loss, min_leaf_rows):
    data = X, X[:, 0] * X[:, 1], np.full(60, 10)
    saved = load(FORMAT_2 / f"{loss}.safetensors")
    model = load(FORMAT_2 / f"{loss}.safetensors").fit(*data, resume=True)
    assert (model.trees.rounds, model.exact) == (ROUNDS, True)
    torch.testing.assert_close(model.trees.truncate(3), saved.trees, rtol=0, atol=0)
    # Each row counts as ten, and the current default would need twenty rows in a leaf.
    resumed_node_rows = model.trees.rows[model.trees.roots[3] :]
    assert -(-min_leaf_rows // 10) <= resumed_node_rows.min() < 20


def test_resumed_gradient_boosting_without_sampling_equals_an_uninterrupted_fit():
    """The fixture's rounds were grown by an earlier engine."""
    model = load(FORMAT_2 / "unsampled.safetensors").fit(X, LABELS, resume=True)
    expected = GradientBoosting(ROUNDS, 0.6, depth=3, feature_share=1, exact=True).fit(X, LABELS)
    torch.testing.assert_close((model.trees, model.history), (expected.trees, expected.history))


def test_resumed_adaboost_trees_equal_an_uninterrupted_fit():
    model = load(FORMAT_2 / "real_trees.safetensors").fit(X, LABELS, resume=True)
    expected = AdaBoost(ROUNDS, algorithm="real", depth=2).fit(X, LABELS)
    torch.testing.assert_close((model.trees, model.history), (expected.trees, expected.history))


@pytest.mark.slow
def test_run_directory_resumes_from_a_command_line_that_relied_on_the_default_algorithm(train, tmp_path):
    train("data=digits", "model.algorithm=discrete", "model.depth=2", "model.rounds=2", "hydra.run.dir=out")
    model = load(path := tmp_path / "out" / "model.safetensors")
    result = model.get_fit_result()
    model._fit_result = replace(result, origin=replace(result.origin, defaults_version=2))
    model.save(path)
    train("data=digits", "model.depth=2", "model.rounds=4", "resume=out")
    assert (load(path).fitted_algorithm, load(path).round_count) == ("discrete", 4)


def test_file_of_format_version_3_resumes_with_the_current_defaults():
    model = load(FORMAT_3 / "multiclass.safetensors").fit(**SAMME_DATA, resume=True)
    expected = AdaBoost(ROUNDS, algorithm="gentle", patience=5, monitor="brier").fit(**SAMME_DATA)
    torch.testing.assert_close(model.history, expected.history)
