"""Integers beyond 2⁵³ stay distinct."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support.frames import NAN, assert_matrix_equal, fit_schema, parametrize_frame_library
from torchboost import AdaBoost, explain, load

ROW_COUNT = 40
Y = [0] * 21 + [1] * 19
LARGE = 1_700_000_000_000_000_001 + np.arange(ROW_COUNT)


def test_nullable_integers_stay_distinct():
    x = pd.DataFrame({"a": pd.array([2**60, 2**60 + 1, None], "Int64"), "b": True})
    assert fit_schema(x[:2])[1].tolist() == [[2**60, 1], [2**60 + 1, 1]]
    assert_matrix_equal(fit_schema(x)[1], [[-1, 1], [0, 1], [NAN, 1]])


@parametrize_frame_library
@pytest.mark.parametrize("other", [np.zeros(ROW_COUNT), ["a"] * ROW_COUNT, [None] + [1] * (ROW_COUNT - 1)])
def test_large_integers_stay_distinct_with_other_columns(frame, other, tmp_path):
    model = AdaBoost(1).fit(x := frame({"time": LARGE, "other": other}), Y)
    model.save(tmp_path / "model")
    for restored in model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert restored.predict(x).tolist() == Y
    assert "time <= 1700000000000000021.5" in explain.rules(model)


def test_large_integers_stay_distinct_in_tensor_with_categories():
    x = torch.from_numpy(np.c_[LARGE, LARGE % 2])
    model = AdaBoost(1).fit(x, Y, categorical=[1])
    assert model.predict(x).tolist() == Y
    assert x[:, 0].tolist() == LARGE.tolist()
    with pytest.raises(ValueError, match="traced graph"):
        model.soft()(x)


def test_large_integers_are_never_rounded_silently():
    with pytest.raises(ValueError, match=r"Column 'a' of x has integers from .* convert it to floats"):
        fit_schema(pd.DataFrame({"a": [2**60, 2**60 + 1, 2**62, 2**62 + 1], "b": 0.5}))
    model = AdaBoost(1).fit(x := pd.DataFrame({"a": LARGE, "b": 0}), Y)
    assert model.predict(x).tolist() == Y
    with pytest.raises(ValueError, match=r"Column 'a' of x has integers beyond 2\*\*53"):
        model.predict(x.assign(b=0.5))


def test_schema_saved_without_offsets_loads():
    columns, _ = fit_schema(pd.DataFrame({"a": [2**60, 2**61], "b": 0.5}))
    saved = {"features": 2, "names": ["a", "b"], "dates": [], "categories": []}
    assert type(columns).from_json(saved) == type(columns)(2, ("a", "b"), (), {}) == columns
