"""A pickle holds the versioned state and the user's objects, and names only public classes."""

import io
import pickle

import numpy as np
import pytest
import torch
from sklearn.naive_bayes import GaussianNB
from torch import nn

import torchboost
import torchboost.sklearn
from tests.support.models import CLASS_INDICES, PICKLE_CASES, STRING_LABELS, X, list_pickled_torchboost_names
from torchboost import AdaBoost, GradientBoosting, load
from torchboost.sklearn import AdaBoostClassifier, GradientBoostingClassifier

PUBLIC_CLASS_NAMES = {
    f"{getattr(package, name).__module__}.{name}"
    for package in (torchboost, torchboost.sklearn)
    for name in package.__all__
    if isinstance(getattr(package, name), type)
}


def round_trip(value):
    content = pickle.dumps(value)
    assert set() < list_pickled_torchboost_names(content) <= PUBLIC_CLASS_NAMES
    return pickle.loads(content)


def test_public_classes_keep_the_modules_that_pickles_name():
    """A class that moves needs an entry in `legacy_pickles.MOVED_NAMES`."""
    assert {name.removeprefix("torchboost.") for name in PUBLIC_CLASS_NAMES} >= {
        "learners.module_learner.ModuleLearner",
        "models.adaboost.AdaBoost",
        "models.adaboost.AdaBoostRegressor",
        "models.gradient_boosting.GradientBoosting",
        "models.gradient_boosting.LogitBoost",
        "models.soft.Soft",
        "sklearn.adaboost.AdaBoostClassifier",
        "sklearn.adaboost.AdaBoostRegressor",
        "sklearn.adaboost.FittedTree",
        "sklearn.estimator_learner.EstimatorLearner",
        "sklearn.estimator_learner.EstimatorLearnerFactory",
        "sklearn.gradient_boosting.GradientBoostingClassifier",
        "sklearn.gradient_boosting.GradientBoostingRegressor",
        "sklearn.gradient_boosting.LogitBoostClassifier",
    }


@pytest.mark.parametrize("case", PICKLE_CASES.values(), ids=PICKLE_CASES)
def test_model_round_trips_and_resumes(case):
    model = case.create_model(2).fit(**case.data)
    model.metadata["not JSON"] = {1, 2}
    restored = round_trip(model)
    assert (restored.settings(), restored.metadata) == (model.settings(), model.metadata)
    assert vars(restored).keys() == vars(model).keys()
    for module in model, restored:
        module.rounds = 4
        module.fit(**case.data, resume=True)
    torch.testing.assert_close(restored(case.data["x"]), model(case.data["x"]))


def test_soft_model_keeps_its_parameters_shared_with_an_optimizer():
    soft = AdaBoost(2).fit(X, CLASS_INDICES, categorical=[1]).soft(0.3)
    restored, optimizer = round_trip((soft, torch.optim.SGD(soft.parameters())))
    assert torch.equal(restored(X), soft(X))
    assert list(map(id, restored.parameters())) == list(map(id, optimizer.param_groups[0]["params"]))


@pytest.mark.parametrize(
    "estimator", [AdaBoostClassifier(), AdaBoostClassifier(GaussianNB()), GradientBoostingClassifier()], ids=repr
)
def test_estimator_round_trips(estimator):
    x = X.numpy()
    estimator.set_params(n_estimators=2).fit(x, STRING_LABELS)
    for predictor in estimator, getattr(estimator, "estimators_", [estimator])[0]:
        restored = round_trip((estimator, predictor))[1]
        assert np.array_equal(restored.predict(x), predictor.predict(x))


class ScaledAdaBoost(AdaBoost):
    def __init__(self):
        super().__init__(2)
        self.layer = nn.Linear(1, 1)
        self.scale = 2


def test_subclass_keeps_its_attributes_children_and_mode():
    model = ScaledAdaBoost().fit(X, CLASS_INDICES).eval()
    restored = pickle.loads(pickle.dumps(model))
    assert (type(restored), restored.scale, restored.training) == (ScaledAdaBoost, 2, False)
    torch.testing.assert_close(restored.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_loaded_model_without_its_loss_function_round_trips(tmp_path):
    model = GradientBoosting(2, loss=nn.MSELoss(reduction="none")).fit(X, X[:, 0])
    model.save(tmp_path / "model")
    for original in model, load(tmp_path / "model"):
        restored = round_trip(original)
        assert repr(restored) == repr(original)
        assert torch.equal(restored(X), model(X))


def test_device_follows_map_location_and_the_meta_device():
    file = io.BytesIO()
    torch.save(AdaBoost(2).fit(X, CLASS_INDICES), file)
    file.seek(0)
    model = torch.load(file, map_location="meta", weights_only=False)
    assert model.trees.threshold.is_meta
    restored = round_trip(model)
    assert (restored.base.is_meta, restored.rounds) == (True, 2)


def test_newer_format_version_raises(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("torchboost.models.serialization.FORMAT_VERSION", 99)
        content = pickle.dumps(AdaBoost())
    with pytest.raises(ValueError, match=r"Cannot unpickle AdaBoost.*upgrade torchboost"):
        pickle.loads(content)
