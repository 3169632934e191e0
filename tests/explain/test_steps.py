"""Step functions reproduce the model's scores."""

import numpy as np
import pytest

from tests.support.frames import BAND, MODEL_CASES, PRICE, assert_arrays_close, create_mixed_frame, fit_on_mixed_frame
from torchboost import LogitBoost, explain


@pytest.mark.parametrize(("name", "class_count"), MODEL_CASES)
def test_step_functions_sum_to_scores(name, class_count):
    model, x = fit_on_mixed_frame(name, class_count, 1)
    x.loc[0, BAND] = "unseen"
    x.loc[1, PRICE] = -np.inf
    x.loc[2, PRICE] = np.inf
    steps = explain.step_functions(model)
    assert_arrays_close(steps.constant + steps.terms(x).sum(1), model(x))


def test_step_function_attributes_reproduce_scores():
    x, y = create_mixed_frame(2)
    model = LogitBoost(40).fit(x, y)
    steps = explain.step_functions(model)
    assert list(steps.functions) == list(explain.importances(model))
    total = float(steps.constant)
    for name, function in steps.functions.items():
        if name == BAND:
            values = x[name].map(dict(zip(function.levels, function.values.tolist(), strict=True)))
        else:
            thresholds = function.dates if name == "day" else function.thresholds.numpy()
            values = function.values.numpy()[thresholds.searchsorted(x[name].to_numpy())]
        total += np.where(x[name].isna(), float(function.missing), values)
    assert_arrays_close(total, model(x))
