"""The pickles, the state dict and the model file that torchboost 0.2 wrote load completely.

tests/support/models.py has the data and the settings of these fixtures.
"""

import pickle
import shutil
from dataclasses import replace
from importlib.machinery import PathFinder
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.base import clone
from torch import nn

from tests.support.models import (
    CLASS_INDICES,
    FRAME,
    PICKLE_CASES,
    PICKLED_ROUND_COUNT,
    STRING_LABELS,
    VALUES,
    X,
    list_pickled_torchboost_names,
)
from tests.support.processes import ROOT, run_python
from torchboost import AdaBoost, LogitBoost, Round, Stop, load
from torchboost.models.legacy_pickles import MOVED_NAMES, resolve_moved_name

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format_2"
EXPECTED_SCORES = safetensors.torch.load_file(FIXTURES / "expected_scores.safetensors")


def unpickle_fixture(name):
    return pickle.loads((FIXTURES / f"{name}.pickle").read_bytes())


def assert_resumes_like_an_uninterrupted_fit(model, case):
    model.rounds = PICKLED_ROUND_COUNT + 2
    model.fit(**case.data, resume=True)
    expected = case.create_model(model.rounds).fit(**case.data)
    assert model.round_count == model.rounds
    torch.testing.assert_close((model(case.data["x"]), model.history), (expected(case.data["x"]), expected.history))


@pytest.mark.parametrize("name", PICKLE_CASES)
def test_model_predicts_and_resumes(name):
    case = PICKLE_CASES[name]
    model = unpickle_fixture("models")[name]
    expected = case.create_model(PICKLED_ROUND_COUNT).fit(**case.data)
    assert (type(model), model.metadata, model.stop_reason) == (type(expected), {"name": name}, Stop.ROUNDS)
    assert vars(model).keys() == vars(expected).keys()
    assert (model.columns, model.get_fit_result().labels) == (expected.columns, expected.get_fit_result().labels)
    assert model.get_fit_result().origin.defaults_version == 2
    torch.testing.assert_close(model(case.data["x"]), EXPECTED_SCORES[name], rtol=1e-12, atol=1e-12)
    assert_resumes_like_an_uninterrupted_fit(pickle.loads(pickle.dumps(model)), case)
    assert_resumes_like_an_uninterrupted_fit(model, case)


def test_unfitted_model_keeps_its_settings():
    model = unpickle_fixture("models")["unfitted"]
    assert repr(model) == repr(LogitBoost(7))
    assert model.fit(X, CLASS_INDICES).round_count == 7


def test_pickle_of_format_version_3_keeps_its_defaults():
    """A legacy pickle of format version 3 has the same attributes, and `defaults_version` too."""
    attributes = vars(AdaBoost(2).fit(X, CLASS_INDICES)).copy()
    result = attributes.pop("_fit_result")
    for defaults_version in 2, 3:
        fitted = replace(result, origin=replace(result.origin, defaults_version=defaults_version))
        model = AdaBoost.__new__(AdaBoost)
        model.__setstate__(attributes | dict.fromkeys(["_own", "_rows", "_scored", "_key"]) | {"_fitted": fitted})
        assert model.get_fit_result().origin.defaults_version == defaults_version


def test_estimators_predict_and_refit():
    for name, estimator in unpickle_fixture("estimators").items():
        x = FRAME[estimator.feature_names_in_]
        y = STRING_LABELS if estimator.module_.classifies else VALUES
        torch.testing.assert_close(estimator.module_(x), EXPECTED_SCORES[f"sklearn.{name}"], rtol=1e-12, atol=1e-12)
        assert np.array_equal(estimator.predict(x), estimator.module_.predict(x))
        assert clone(estimator).fit(x, y).n_estimators_ == estimator.n_estimators_ == 2


def test_module_with_a_scikit_learn_learner_resumes():
    estimator = unpickle_fixture("estimators")["custom_estimator"]
    x = FRAME[["size"]]
    expected = clone(estimator).set_params(n_estimators=4).fit(x, STRING_LABELS)
    estimator.module_.rounds = 4
    torch.testing.assert_close(estimator.module_.fit(x, STRING_LABELS, resume=True)(x), expected.module_(x))


def test_parent_module_and_its_state_dict():
    unpickled = torch.load(FIXTURES / "parent_module.pt", weights_only=False)
    booster = AdaBoost(2, algorithm="discrete", depth=2).fit(X, CLASS_INDICES, categorical=[1])
    restored = nn.ModuleDict({"booster": AdaBoost(), "soft": booster.soft(0.3)})
    restored.load_state_dict(torch.load(FIXTURES / "parent_state_dict.pt"))
    for parent in unpickled, restored, pickle.loads(pickle.dumps(unpickled)):
        for name, module in parent.items():
            torch.testing.assert_close(module(X), EXPECTED_SCORES[name], rtol=1e-12, atol=1e-12)
        assert vars(parent["soft"]).keys() == vars(restored["soft"]).keys()
        parent["soft"](X).square().sum().backward()
        assert parent["soft"].trees.leaf_values.grad.any()
        parent["booster"].rounds = 3
        assert parent["booster"].fit(X, CLASS_INDICES, categorical=[1], resume=True).round_count == 3


def test_model_file_predicts_and_resumes():
    model = load(FIXTURES / "frame.safetensors")
    torch.testing.assert_close(model(FRAME), EXPECTED_SCORES["frame"], rtol=1e-12, atol=1e-12)
    assert_resumes_like_an_uninterrupted_fit(model, PICKLE_CASES["frame"])


def test_objects_that_a_model_returns():
    results = unpickle_fixture("results")
    models = unpickle_fixture("models")
    assert results["stop"] == list(Stop)
    assert (type(results["round"]), results["round"].number) == (Round, 2)
    assert results["columns"] == models["frame"].columns
    assert results["trees"].output_count == 3
    torch.testing.assert_close(results["stumps"], models["stumps"].stumps)
    expected_tree = unpickle_fixture("estimators")["adaboost_classifier"][1]
    assert np.array_equal(results["tree"].predict(FRAME), expected_tree.predict(FRAME))


def test_fixtures_use_every_moved_name():
    names = set().union(*(list_pickled_torchboost_names(path.read_bytes()) for path in FIXTURES.glob("*.pickle")))
    pickled_names = {name.removeprefix("torchboost.") for name in names}
    assert MOVED_NAMES.keys() - pickled_names == {"data.known_levels.KnownLevels"}  # parent_module.pt has that


@pytest.mark.parametrize("old_name", MOVED_NAMES)
def test_moved_name_resolves_and_hides_no_module(old_name):
    module_name, _, class_name = old_name.rpartition(".")
    assert isinstance(resolve_moved_name(module_name, class_name), type)
    package, _, module = module_name.partition(".")
    if old_name != "data.labels.Labels":  # importing torchboost imports that module first
        assert PathFinder.find_spec(module, [str(ROOT / "torchboost" / package)]) is None


@pytest.mark.slow
def test_unpickling_is_the_first_import(tmp_path):
    shutil.copy(FIXTURES / "results.pickle", tmp_path)
    script = "import pickle; print(pickle.load(open('results.pickle', 'rb'))['stop'][0].name)"
    assert run_python("-c", script, cwd=tmp_path).stdout.strip() == "ROUNDS"
