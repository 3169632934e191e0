"""Feature importances."""

from tests.support.frames import fit_on_mixed_frame
from torchboost import AdaBoost, explain


def test_importances_are_named_and_ranked():
    model, x = fit_on_mixed_frame("logit", 2, 3)
    actual = explain.importances(model)
    assert list(actual.values()) == sorted(model.importances.tolist(), reverse=True)
    assert [actual[name] for name in x] == model.importances.tolist()
    assert explain.importances(AdaBoost().fit([[0, 1], [0, 2]], [0, 1])) == {"x1": 1, "x0": 0}
