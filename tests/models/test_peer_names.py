"""Another library's parameter name raises an error that gives torchboost's."""

import re
from inspect import Parameter, signature

import pytest

from torchboost import AdaBoost, AdaBoostRegressor, Booster, GradientBoosting, LogitBoost
from torchboost.models.peer_names import PEER_NAMES, PEER_NAMES_BY_PARAMETER

MODEL_CLASSES = [AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost]
X, Y = [[0], [1]], [0, 1]


@pytest.mark.parametrize(
    ("model_class", "keyword", "advice"),
    [
        *((model_class, "n_estimators", f"use {model_class.__name__}(rounds=...)") for model_class in MODEL_CLASSES),
        (AdaBoost, "max_depth", "use AdaBoost(depth=...)"),
        (GradientBoosting, "subsample", "use GradientBoosting(row_share=...)"),
        (GradientBoosting, "num_leaves", "use GradientBoosting(max_leaves=...)"),
        (GradientBoosting, "early_stopping_rounds", "use GradientBoosting(patience=...)"),
        (GradientBoosting, "eval_set", "use fit(validation=...)"),
        (LogitBoost, "cat_features", "use fit(categorical=...)"),
        (AdaBoost, "subsample", "the equivalent is row_share, which AdaBoost does not support"),
    ],
)
def test_error_names_the_equivalent_parameter(model_class, keyword, advice):
    message = re.escape(f"() got an unexpected keyword argument {keyword!r}; {advice}.")
    with pytest.raises(TypeError, match=message):
        model_class(**{keyword: 1})
    for method in model_class().fit, model_class().start:
        with pytest.raises(TypeError, match=message):
            method(X, Y, **{keyword: 1})


def test_other_unknown_keywords_raise_the_usual_error():
    for call in AdaBoost, lambda **keywords: AdaBoost().fit(X, Y, **keywords):
        with pytest.raises(TypeError, match="unexpected keyword argument 'unknown'"):
            call(unknown=1)


def test_subclass_may_define_a_peer_name():
    class Compatible(AdaBoost):
        def __init__(self, n_estimators):
            super().__init__(n_estimators)

    assert Compatible(n_estimators=3).rounds == 3


@pytest.mark.parametrize("function", [*MODEL_CLASSES, AdaBoost().fit, AdaBoost().start], ids=lambda item: item.__name__)
def test_signature_lists_only_named_parameters(function):
    kinds = {parameter.kind for parameter in signature(function).parameters.values()}
    assert kinds == {Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY}


def test_table_maps_distinct_foreign_names_to_existing_parameters():
    parameters = {name for function in (*MODEL_CLASSES, Booster.fit) for name in signature(function).parameters}
    assert parameters >= PEER_NAMES_BY_PARAMETER.keys()
    assert not parameters & PEER_NAMES.keys()
    assert len(PEER_NAMES) == sum(map(len, PEER_NAMES_BY_PARAMETER.values()))
