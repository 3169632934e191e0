"""A fit on several processes gives the same model as a fit on one."""

import os
import signal
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from tests.support import tables
from tests.support.backends import set_restart_period
from tests.support.distributed import run_on_ranks
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost, Stop, load
from torchboost.learners.feature_parallel import divide_features

pytestmark = [
    pytest.mark.slow,
    pytest.mark.distributed,
    pytest.mark.skipif(sys.platform != "linux", reason="requires fork"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]
SAMPLING = {"row_share": 0.7, "feature_share": 0.5, "max_leaves": 6}
MODELS = {  # the number of classes, and a function that creates the model
    "stumps": (2, lambda: AdaBoost(30)),
    "real stumps": (2, lambda: AdaBoost(20, algorithm="real", class_weight="balanced", patience=5)),
    "samme": (3, lambda: AdaBoost(6, algorithm="discrete", depth=4)),
    "auc": (3, lambda: AdaBoost(6, patience=2, monitor="auc")),
    "log loss": (2, lambda: AdaBoost(6, depth=2, patience=2, monitor="log_loss")),
    "gentle": (3, lambda: AdaBoost(6, algorithm="gentle", exact=False)),
    "logitboost": (3, lambda: LogitBoost(12, depth=3, min_leaf_rows=5, patience=2)),
    "log": (2, lambda: GradientBoosting(6, **SAMPLING)),
    "huber": (0, lambda: GradientBoosting(6, loss="huber", **SAMPLING)),
    "r2": (0, lambda: AdaBoostRegressor(6)),
}


@pytest.fixture(autouse=True)
def use_one_thread_and_frequent_restarts(set_thread_count, monkeypatch):
    set_thread_count(1)
    set_restart_period(8, monkeypatch)


def make_datasets(class_count, row_count, feature_count):
    """Return training and validation (x, y, weights).

    The training rows are sorted by y, so that shards lack classes. The last feature ties with the first.
    """
    rng = np.random.default_rng(0)
    x, y = tables.make_categorical(rng, 2 * row_count, feature_count)
    y = tables.split_into_classes(rng, x, y, class_count) if class_count else y + 0.3 * rng.standard_normal(len(y))
    x[:, -1] = x[:, 0]
    order = y[:row_count].argsort()
    weights = rng.integers(0, 3, 2 * row_count)
    return (x[order], y[order], weights[order]), (x[row_count:], y[row_count:], weights[row_count:])


def get_shard(arrays, end_fractions, group):
    """Return this rank's rows of each array, or all rows without a group. Rank k's end at `end_fractions[k]`."""
    if group is None:
        return arrays
    bounds = [int(fraction * len(arrays[0])) for fraction in (0, *end_fractions)]
    return tuple(array[bounds[group.rank()] : bounds[group.rank() + 1]] for array in arrays)


def get_results(model):
    """Return the tensors that must be bit-identical, and the metrics that are summed across the ranks."""
    exact = model.state_dict() | {"weights": model.weights}
    if model.classifies:
        exact["margins"] = model.margins
    summed_names = [name for name in exact if name.startswith(("history.validation", "history.train_rmse"))]
    summed = {name: exact.pop(name) for name in summed_names}
    return exact, summed


def assert_same_results(actual, expected):
    torch.testing.assert_close(actual[0], expected[0], rtol=0, atol=0)
    torch.testing.assert_close(actual[1], expected[1], rtol=1e-12, atol=0)


@pytest.mark.parametrize(
    ("end_fractions", "feature_count"),
    [([0.3, 1], 5), ([0.1, 0.1, 1], 7), ([0.4, 0.6, 1], 2)],
    ids=["two ranks", "an empty shard", "more ranks than features"],
)
def test_every_model_matches_a_single_process(end_fractions, feature_count, tmp_path, monkeypatch):
    monkeypatch.setattr("torchboost.learners.feature_parallel.EXCHANGE_CHUNK_CELLS", 300)
    categorical = [*range(0, feature_count - 1, 2), feature_count - 1]

    def fit_models(group):
        results = {}
        for name, (class_count, create_model) in MODELS.items():
            datasets = make_datasets(class_count, 500, feature_count)
            train, validation = (get_shard(dataset, end_fractions, group) for dataset in datasets)
            results[name] = get_results(create_model().fit(*train, validation, categorical=categorical, group=group))
        return results

    expected = fit_models(None)
    for actual in run_on_ranks(len(end_fractions), tmp_path, fit_models):
        for name in MODELS:
            assert_same_results(actual[name], expected[name])


@pytest.mark.parametrize("target", ["reference", "cuda"], indirect=True)
def test_the_other_backends_match_a_single_process(target, tmp_path):
    if target.device.type == "cuda":
        pytest.skip("a fork cannot use the GPU; the torchrun tests cover it")
    train, _ = make_datasets(2, 80, 3)

    def fit_models(group):
        shard = get_shard(train, [0.5, 1], group)
        return [get_results(model.fit(*shard, group=group)) for model in (AdaBoost(4), AdaBoost(1, depth=2))]

    for actual, expected in zip(run_on_ranks(2, tmp_path, fit_models)[1], fit_models(None), strict=True):
        assert_same_results(actual, expected)


def test_ranks_infer_the_same_schema_and_labels_from_frames(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "letter": rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 300),  # frequent overall, but rare in each shard
            "region": ["north"] * 100 + ["south"] * 100 + [None] * 100,
            "count": pd.array([*rng.integers(0, 99, 299), None], "Int64"),
            "day": [None] * 100 + list(pd.date_range("2024-01-01", periods=200).date),
            "code": ["007"] * 100 + ["12"] * 200,  # only the first shard shows that this is text
            "nanoseconds": 2**60 + np.arange(300) // 100,  # only the shards together show that floats merge these
        }
    )
    labels = pd.Series(np.where(frame["letter"] < "m", "early", np.where(np.arange(300) < 250, "late", "last")))

    def fit_model(group):
        model = GradientBoosting(5).fit(*get_shard((frame, labels), [0, 1 / 3, 2 / 3, 1], group), group=group)
        return model.columns, get_results(model)

    expected_schema, expected = fit_model(None)
    assert len(expected_schema.levels[0]) > 15
    assert (expected_schema.levels[4], expected_schema.offsets) == (("007", "12"), {5: 2**60 + 1})
    for schema, actual in run_on_ranks(4, tmp_path, fit_model):
        assert schema == expected_schema
        assert_same_results(actual, expected)


def test_a_callback_on_one_rank_stops_all_ranks(tmp_path):
    train, _ = make_datasets(2, 100, 3)
    AdaBoost(1).fit(*train)  # compiles the kernels for the forks

    def count_rounds(group):
        callbacks = [lambda round_: round_.number == 7] if group.rank() == 1 else []
        return AdaBoost().fit(*get_shard(train, [0.5, 1], group), callbacks=callbacks, group=group).round_count

    assert run_on_ranks(2, tmp_path, count_rounds) == (7, 7)


def test_an_error_on_one_rank_is_raised_on_all_and_leaves_the_group_usable(tmp_path):
    x = np.arange(8.0).reshape(4, 2)
    y = [0, 1, 0, 1]

    def collect_errors(group):
        rank = group.rank()
        messages = []
        for model, arguments, pattern in [
            (AdaBoost(), (x, y[: 4 - rank]), "^On rank 1: y has shape"),
            (AdaBoost(), (x[:, rank:], y), "^Ranks 0 and 1 differ in the number of features"),
            (AdaBoost(depth=1 + rank), (x, y), "^Ranks 0 and 1 differ in depth"),
            (AdaBoost(), (x, ["a", "b"] * 2 if rank else y), "^y is int64 on one rank and text"),
            (AdaBoost(), (x, y, None, (x, [2 + rank] * 4)), "^validation y has the label 2"),
            (AdaBoost(learner=lambda: None), (x, y), "learner.* (one|single) process"),
        ]:
            with pytest.raises(ValueError, match=pattern) as error:
                model.fit(*arguments, group=group)
            messages.append(str(error.value))
        return messages, AdaBoost().fit(x, [rank] * 4, group=group).classes

    with pytest.warns(match="chance"):
        AdaBoost().fit([[0], [0]], [0, 1])  # compiles the kernels for the forks
    first, second = run_on_ranks(2, tmp_path, collect_errors)
    assert first == second
    assert first[1] == (0, 1)


@pytest.mark.parametrize("name", ["stumps", "r2"])
def test_a_dead_rank_raises_and_any_number_of_ranks_can_resume(name, tmp_path):
    class_count, create_model = MODELS[name]
    train, validation = make_datasets(class_count, 300, 3)
    expected = get_results(create_model().fit(*train, validation))

    def fit_until_killed(group):
        model = create_model()
        training = model.start(*get_shard(train, [0.5, 1], group), get_shard(validation, [0, 1], group), group=group)
        training.advance(training.rounds * 9 // 10)
        if group.rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        model.save(tmp_path / "model")
        with pytest.raises(RuntimeError):
            training.advance()
        return model.stop_reason

    def resume_fit(group):
        train_shard, validation_shard = (get_shard(dataset, [0.2, 0.5, 1], group) for dataset in (train, validation))
        return get_results(load(tmp_path / "model").fit(*train_shard, validation_shard, resume=True, group=group))

    assert run_on_ranks(2, tmp_path / "first", fit_until_killed) == (Stop.CALLER, None)
    assert_same_results(run_on_ranks(3, tmp_path / "second", resume_fit)[2], expected)
    assert_same_results(resume_fit(None), expected)


def test_features_are_divided_evenly_and_in_order():
    for feature_count in range(1, 12):
        for rank_count in range(1, 9):
            shards = [range(feature_count)[shard] for shard in divide_features(feature_count, rank_count)]
            copies = [feature_count - 1] * (rank_count - feature_count)
            assert [feature for shard in shards for feature in shard] == [*range(feature_count), *copies]
            assert max(map(len, shards)) - min(map(len, shards)) <= 1
