"""LogitBoost and gradient boosting on the built-in smooth losses: correctness, sampling and divergence."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

from tests.support.brute_force_trees import encode_signs, verify_gradient_trees
from tests.support.worked_examples import (
    EXACT_TREE_SETTINGS,
    OVERLAPPING_EXAMPLE,
    SEPARABLE_EXAMPLE,
    create_log_loss_oracle,
    create_loss_data,
    create_regression_data,
)
from torchboost import GradientBoosting, LogitBoost, Stop


def center_newton_step(scores, rows, newton_step):
    return (
        newton_step
        if len(newton_step) == 1
        else (newton_step - newton_step.mean()) * (len(newton_step) - 1) / len(newton_step)
    )


def compute_rmse(model, x, y):
    return np.sqrt(np.mean((model.predict(x) - y) ** 2))


def test_logitboost_matches_the_worked_example(target):
    model = LogitBoost(1).fit(target.to_column(OVERLAPPING_EXAMPLE[0]), OVERLAPPING_EXAMPLE[1])
    assert model(target.to_column([1, 2], torch.float64)).tolist() == pytest.approx([-0.5, 0.5])
    assert model.predict_proba(target.to_column([2]))[0, 1].item() == pytest.approx(expit(1))


@pytest.mark.slow
@pytest.mark.parametrize("y", [SEPARABLE_EXAMPLE[1], [0, 0, 1, 2]])
@pytest.mark.parametrize(
    "model",
    [LogitBoost(1000), LogitBoost(1000, 2), *(GradientBoosting(1000, 1, loss=n, l2=0) for n in ("log", "exponential"))],
    ids=["logit", "fast logit", "log", "exponential"],
)
def test_separable_data_stays_finite(model, y):
    x = torch.tensor(SEPARABLE_EXAMPLE[0], dtype=torch.float32)[:, None]
    assert model.fit(x, y).predict(x).tolist() == y
    results = model(x), model.predict_proba(x), model.weights, *model.history.values()
    assert all(values.isfinite().all() for values in results)


def test_logitboost_matches_the_published_algorithm():
    x, y, _, _ = create_loss_data()
    scores = np.zeros(len(x))
    for _ in range(10):
        p = expit(2 * scores)
        response = (y - p) / (p * (1 - p))
        assert abs(response).max() < 4
        scores += 0.15 * DecisionTreeRegressor(max_depth=1).fit(x, response, p * (1 - p)).predict(x) / 2
    np.testing.assert_allclose(LogitBoost(10, 0.15).fit(x, y)(x), scores, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 4])
def test_logitboost_and_the_log_loss_match_brute_force(target, class_count):
    x, y, _, rounds = create_loss_data(target, class_count)
    log_counts = np.log(np.bincount(y))
    for model, base, max_response in [
        (LogitBoost(rounds, depth=2), np.zeros(class_count), 4),
        (GradientBoosting(rounds, 0.5, l2=1.5, **EXACT_TREE_SETTINGS), log_counts - log_counts.mean(), 64),
    ]:
        signs = encode_signs(model.fit(target.to_tensor(x), y), y)
        scores = verify_gradient_trees(
            model, x, y, base[-signs.shape[1] :], create_log_loss_oracle(signs, max_response), center_newton_step
        )
        expected = softmax(np.stack([-scores, scores], 1) if class_count == 2 else scores, 1)
        np.testing.assert_allclose(model.predict_proba(target.to_tensor(x)).cpu(), expected, atol=1e-10)
        assert (model.history["train_error"] <= model.history["bound"]).all()
        gradient_magnitudes = abs((signs > 0) - expected[:, -signs.shape[1] :]).sum(1)
        np.testing.assert_allclose(model.weights.cpu(), gradient_magnitudes / gradient_magnitudes.sum(), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 3])
def test_exponential_loss_matches_brute_force(target, class_count):
    x, y, _, rounds = create_loss_data(target, class_count)
    model = GradientBoosting(rounds, 0.5, loss="exponential", l2=1, **EXACT_TREE_SETTINGS).fit(target.to_tensor(x), y)
    signs = encode_signs(model, y)

    def compute_derivatives(scores):
        losses = np.exp(-signs * scores)
        return losses.mean(1), signs * losses, losses

    scores = verify_gradient_trees(model, x, y, np.arctanh(signs.mean(0)), compute_derivatives)
    odds = expit(2 * (np.stack([-scores, scores], 1) if class_count == 2 else scores))
    np.testing.assert_allclose(model.predict_proba(target.to_tensor(x)).cpu(), odds / odds.sum(1, keepdims=True))
    assert (model.history["train_error"] <= model.history["bound"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "log", "exponential"])
def test_weights_beyond_the_quantization_range_keep_the_scores_bounded(loss):
    x, labels, values, _ = create_loss_data()
    model = GradientBoosting(300, loss=loss, l2=0 if loss == "squared" else 0.1)
    for weights in np.where(np.arange(400) < 10, 3e17, 1), np.exp(20 * x[:, 1]):
        model.fit(x, values if loss == "squared" else labels, weights)
        assert model(x).abs().max() < 100


@pytest.mark.slow
def test_fit_whose_loss_overflows_raises():
    x, _, y, _ = create_loss_data()
    with pytest.raises(ValueError, match="diverged; lower learning_rate"):
        GradientBoosting(5000, 2, loss="squared", row_share=0.2, l2=0).fit(x, 1e90 * y)


@pytest.mark.slow
def test_loss_that_underflows_is_not_reported_as_chance():
    x, y, _, _ = create_loss_data(class_count=3)
    assert LogitBoost(3000, depth=4).fit(x[:100], y[:100]).stop_reason != Stop.CHANCE


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_predictions_keep_the_precision_of_the_targets(dtype):
    x = torch.arange(4, dtype=dtype)[:, None]
    y = 1_700_000_000 + torch.arange(4)
    assert GradientBoosting(loss="squared").fit(x, y).predict(x).round().tolist() == y.tolist()
    assert GradientBoosting(1, loss="squared").fit(x, y.float()).predict(x).dtype == torch.float32


def test_squared_loss_and_one_round_of_log_loss_match_scikit_learn():
    x, labels, y, _ = create_loss_data()
    expected = GradientBoostingRegressor(n_estimators=20, min_samples_leaf=5).fit(x, y)
    model = GradientBoosting(20, 0.1, loss="squared", l2=0, **EXACT_TREE_SETTINGS | {"min_leaf_rows": 5}).fit(x, y)
    np.testing.assert_allclose(model.predict(x), expected.predict(x), atol=1e-10)
    np.testing.assert_allclose(model.importances, expected.feature_importances_, atol=1e-10)
    expected = GradientBoostingClassifier(n_estimators=1, min_samples_leaf=5).fit(x, labels)
    model = GradientBoosting(1, 0.1, l2=0, **EXACT_TREE_SETTINGS | {"min_leaf_rows": 5}).fit(x, labels)
    np.testing.assert_allclose(model.predict_proba(x), expected.predict_proba(x), atol=1e-10)


def test_sampling_depends_only_on_the_seed(target):
    x, y, _, rounds = create_loss_data(target)
    state = torch.get_rng_state()
    x = target.to_tensor(x)
    first, other = (GradientBoosting(rounds, row_share=0.5, feature_share=0.5, depth=2, seed=seed) for seed in (1, 2))
    scores = first.fit(x, y)(x)
    torch.testing.assert_close(first.margins, scores * (2 * target.to_tensor(y) - 1))  # unsampled rows are updated too
    assert len(list(first.start(x, y))) == rounds
    assert torch.equal(first(x), scores)
    assert not torch.equal(other.fit(x, y)(x), scores)
    assert torch.equal(torch.get_rng_state(), state)


def test_sampled_fractions_match_row_share_and_feature_share():
    x = np.random.default_rng(0).standard_normal((2000, 4))
    model = GradientBoosting(400, 1e-6, loss="squared", depth=1, feature_share=0.25).fit(x, x[:, 0])
    assert (model.stumps.feature == 0).float().mean() == pytest.approx(0.25, abs=0.07)
    # With so large a penalty, a leaf's value is its gradient sum / l2, which is proportional to its sampled row count.
    options = {"loss": "squared", "depth": 1, "feature_share": 1, "l2": 1e12}
    unsampled, sampled = (
        GradientBoosting(20, row_share=fraction, **options).fit(x, x[:, 0] > 0)(x) for fraction in (1, 0.3)
    )
    assert (sampled.std() / unsampled.std()).item() == pytest.approx(0.3, abs=0.03)
    assert GradientBoosting().row_share == 1


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber", "quantile"])
def test_constant_feature_or_target_gives_a_constant_model(loss):
    x = np.ones((4, 1))
    with pytest.warns(UserWarning, match="more depth"):
        model = GradientBoosting(loss=loss).fit(x, [0, 0, 10, 10])
    assert (model.predict(x).tolist(), model.importances.tolist()) == ([5] * 4, [0])
    model.fit(np.arange(4.0)[:, None], [0.1] * 4)
    assert (model.predict(x).tolist(), model.stop_reason) == ([0.1] * 4, Stop.PERFECT)


@pytest.mark.parametrize("learning_rate", [0.3, 0.5])
def test_subsampled_fit_is_stable(learning_rate):
    x, signal, y = create_regression_data(2000)
    model = GradientBoosting(300, learning_rate, loss="squared", row_share=0.1).fit(x[:1000], y[:1000])
    assert model.history["train_rmse"].max() < 1.02 * y[:1000].std()  # the first tree may see only noise
    assert compute_rmse(model, x[1000:], signal[1000:]) < y.std()


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "huber", "absolute", lambda s, y: (s - y).square()])
def test_diverging_fit_raises_and_names_the_settings(loss):
    x, _, y = create_regression_data(300)
    model = GradientBoosting(100, 1.0, loss=loss, row_share=0.1, min_leaf_rows=1)
    with pytest.raises(ValueError, match=r"diverged; lower learning_rate.*row_share.*rose from"):
        model.fit(x, y)


@pytest.mark.slow
def test_full_steps_on_subsamples_raise_under_the_default_leaf_size():
    x, _, y = create_regression_data(1000)
    with pytest.raises(ValueError, match="diverged; lower learning_rate"):
        GradientBoosting(learning_rate=1, loss="squared", row_share=0.3).fit(x, y)


@pytest.mark.slow
def test_divergence_is_detected_after_resuming():
    x, _, y = create_regression_data(300)
    model = GradientBoosting(1, 1.0, loss="huber", row_share=0.3, min_leaf_rows=1).fit(x, y)
    model.rounds = 200
    with pytest.raises(ValueError, match="diverged") as resumed:
        model.fit(x, y, resume=True)
    assert len(model.history["loss"]) == 1
    with pytest.raises(ValueError, match="diverged") as uninterrupted:
        model.fit(x, y)
    assert str(resumed.value) == str(uninterrupted.value)
