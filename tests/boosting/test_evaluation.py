"""Metrics of the predicted probabilities on the validation set."""

import numpy as np
import pytest
import torch
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

from tests.support import tables
from torchboost import AdaBoost, GradientBoosting, load
from torchboost.cli.metrics import compute_probability_metrics

REFERENCES = {
    "brier": brier_score_loss,
    "log_loss": log_loss,
    "auc": lambda y, p, **options: roc_auc_score(y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr", **options),
}


def create_data(class_count):
    rng = np.random.default_rng(0)
    x, y = tables.make_gaussian(rng, 400, 3)
    return x.astype(np.float64), tables.split_into_classes(rng, x, y, class_count), rng.integers(0, 3, 400)


@pytest.mark.parametrize("monitor", REFERENCES)
@pytest.mark.parametrize(("model_class", "class_count"), [(AdaBoost, 2), (AdaBoost, 3), (GradientBoosting, 3)])
def test_model_keeps_the_round_with_the_best_metric(monitor, model_class, class_count):
    x, y, weights = create_data(class_count)
    model = model_class(60, 0.5, patience=3, monitor=monitor, class_weight={1: 2})
    training = model.start(x[:250], y[:250], validation=(x[250:], y[250:], weights[250:]))
    training.advance(60)
    metric_history = training.history[f"validation_{monitor}"]
    best_index = metric_history.argmax() if monitor == "auc" else metric_history.argmin()
    assert model.round_count == best_index + 1
    total_weights = (weights * np.where(y == 1, 2, 1))[250:]
    expected = REFERENCES[monitor](y[250:], model.predict_proba(x[250:]).numpy(), sample_weight=total_weights)
    assert metric_history[best_index].item() == pytest.approx(expected, rel=1e-3 if monitor == "auc" else 1e-9)


@pytest.mark.parametrize(("monitor", "depth"), [(None, 1), (None, 2), ("auc", 1), ("log_loss", 2)])
def test_resumed_fit_continues_the_monitored_history(monitor, depth, tmp_path):
    x, y, _ = create_data(2)
    data = {"x": x[:250], "y": y[:250], "validation": (x[250:], y[250:])}
    model = AdaBoost(20, depth=depth, patience=10, monitor=monitor)
    model.start(**data).advance(5)
    model.save(tmp_path / "model")
    resumed = load(tmp_path / "model").fit(**data, resume=True)
    torch.testing.assert_close(resumed.state_dict(), model.fit(**data).state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["discrete", "real"])
def test_monitored_auc_matches_the_cli_where_probabilities_saturate(algorithm):
    x, y, _ = create_data(3)
    model = AdaBoost(100, 2.0 if algorithm == "real" else 1.0, depth=4, algorithm=algorithm, monitor="auc")
    model.fit(x[:250], y[:250], validation=(x[250:], y[250:]))
    assert (model.predict_proba(x[250:]) == 1).sum() > 10
    expected = compute_probability_metrics(model.compute_logits(x[250:]), y[250:], None)["auc"]
    assert model.history["validation_auc"][-1].item() == pytest.approx(expected, rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("monitor", [None, "loss", "error", *REFERENCES])
@pytest.mark.parametrize(("model_class", "class_count"), [(AdaBoost, 2), (AdaBoost, 3), (GradientBoosting, 3)])
def test_unknown_validation_labels_do_not_change_the_best_round(monitor, model_class, class_count):
    x, y, weights = create_data(class_count)
    is_known = np.arange(150) % 7 > 0
    validation = x[250:], np.where(is_known, y[250:], 9), weights[250:]
    model, expected = (
        model_class(40, 0.5, patience=3, monitor=monitor, class_weight={1: 2}).fit(x[:250], y[:250], validation=rows)
        for rows in (validation, tuple(array[is_known] for array in validation))
    )
    assert model.history.pop("validation_error")[-1] > expected.history.pop("validation_error")[-1]
    torch.testing.assert_close(dict(model.history), dict(expected.history))


def test_auc_requires_two_classes_among_the_validation_rows():
    with pytest.raises(ValueError, match="monitor='auc' requires validation rows of at least 2"):
        AdaBoost(patience=2, monitor="auc").fit([[0], [1]], [0, 1], validation=([[0], [1]], [0, 0]))
