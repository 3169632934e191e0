"""Which models each explanation accepts, and what the package imports."""

import pytest
import torch

from tests.support.processes import run_python
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost, explain
from torchboost.sklearn import AdaBoostClassifier


class MeanLearner:
    def fit(self, x, y, weights):
        self.mean = (weights * y).mean()

    def predict(self, x):
        return self.mean.expand(len(x))


@pytest.mark.slow
def test_model_without_learners_is_constant():
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    with pytest.warns(UserWarning, match="chance"):
        model = AdaBoost().fit(x, y)
    assert not explain.step_functions(model).functions
    assert not explain.shap_values(model, x).values.any()
    assert not explain.plot_step_functions(model).axes
    assert not explain.hardest_rows(model, x, y).hardness.any()


def test_sklearn_wrapper_raises_type_error():
    wrapper = AdaBoostClassifier().fit(x := [[0], [1]], y := [0, 1])
    for explain_model in explain.rules, lambda model: explain.hardest_rows(model, x, y):
        with pytest.raises(TypeError, match="module_"):
            explain_model(wrapper)


def test_unsupported_model_raises_with_reason():
    x, y = torch.arange(8.0)[:, None], torch.arange(8.0) ** 2
    median = AdaBoostRegressor(3, depth=1).fit(x, y)
    custom = LogitBoost(2, learner=MeanLearner).fit(x, y > 40)
    for explain_model in (
        explain.step_functions,
        explain.plot_step_functions,
        lambda model: explain.shap_values(model, x),
    ):
        for model, message in (median, "median"), (custom, "custom learners"), (AdaBoost(), "not fitted"):
            with pytest.raises(ValueError, match=message):
                explain_model(model)
    for explain_model in explain.rules, explain.importances:
        with pytest.raises(ValueError, match="custom learners"):
            explain_model(custom)
    with pytest.raises(ValueError, match="depth=1"):
        explain.step_functions(GradientBoosting(2, loss="squared").fit(x, y))
    assert f"tree 1, weight {median.history['alpha'][0]:.4g}:" in explain.rules(median)


@pytest.mark.slow
def test_import_loads_no_slow_library():
    loaded = run_python("-c", "import sys, torchboost.explain; print(*sys.modules)").stdout.split()
    assert not {"sklearn", "shap", "matplotlib", "pandas"} & set(loaded)
