"""The train command, end to end."""

import csv
import math
import re
import sys

import pytest
import yaml

from tests.support.processes import run_python
from tests.support.runs import (
    SMALL_WAVES,
    assert_outputs_agree,
    get_charts,
    get_scalars,
    get_settings_text,
    read_events,
    read_history,
    read_metrics,
)
from torchboost import load
from torchboost.dashboard.layout import MARGINS_TAG

pytestmark = pytest.mark.slow

SMALL_RUN = *SMALL_WAVES, "hydra.run.dir=out"


def test_the_breast_cancer_experiment_writes_every_output(tmp_path):
    process = run_python("-m", "torchboost.train", "+experiment=breast_cancer", cwd=tmp_path)
    (directory,) = (tmp_path / "runs").iterdir()
    assert "200/200" in process.stderr
    assert f"tensorboard --logdir {directory}" in process.stdout
    assert read_metrics(directory) == {
        "train_error": 0,
        "test_error": pytest.approx(0.035, abs=0.025),
        "train_auc": pytest.approx(1),
        "test_auc": pytest.approx(0.983, abs=0.01),
        "train_log_loss": pytest.approx(0, abs=1e-6),
        "test_log_loss": pytest.approx(1, abs=0.5),
        "rounds": 200,
        "stop_reason": "all rounds are done",
    }
    assert yaml.safe_load((directory / "config.yaml").read_text())["model"]["rounds"] == 200

    model = load(directory / "model.safetensors")
    events = read_events(directory)
    assert model.classes == ("benign", "malignant")
    assert_outputs_agree(directory)
    assert get_scalars(events)["log10_bound"][200] == pytest.approx(math.log10(model.history["bound"][-1]))
    assert len(events.Tags()["histograms"]) == 2
    assert len(events.Tags()["images"]) == 8
    for tag in events.Tags()["histograms"]:
        assert [point.step for point in events.Histograms(tag)] == [1, *range(20, 201, 20)]
        assert {sum(point.histogram_value.bucket) for point in events.Histograms(tag)} == {427}
    assert "model.rounds: 200" in get_settings_text(events)
    assert get_charts(events)["training error ≤ ∏Z ≤ exp(−2Σγ²)"] == ["train_error", "bound", "bound_exp"]


def test_textbook_prints_each_round(train):
    lines = train("+experiment=textbook").out.splitlines()
    assert lines[1:4] == [
        "round 1: G = +1 if x[0] <= 2.5, else -1",
        "  epsilon = 0.30000  alpha = 0.42365  Z = 0.91652",
        "  weights = " + " ".join(["0.07143"] * 6 + ["0.16667"] * 3 + ["0.07143"]),
    ]
    assert lines[7] == "round 3: G = -1 if x[0] <= 5.5, else +1"


@pytest.mark.parametrize(
    ("arguments", "learner", "labels"),
    [
        ("data.classes=3 model.depth=2", "a tree whose root tests x", "epsilon alpha Z"),
        ("model=logitboost", r"f = \S+ if x", "alpha loss"),
        ("model=gradient_boosting model.min_leaf_rows=300", "f = .* always", "alpha loss"),
        ("data.classes=0 model=adaboost_regressor model.depth=1", r"f = \S+ if x", "epsilon alpha Z"),
    ],
)
def test_any_model_prints_its_rounds(train, arguments, learner, labels):
    lines = train(*SMALL_RUN, "model.rounds=2", "print_rounds=true", *arguments.split()).out.splitlines()
    assert re.match(f"round 1: {learner}", lines[1])
    assert re.findall(r"(\w+) = ", lines[2]) == labels.split()
    assert lines[3].startswith("  weights = 0.0")


@pytest.mark.parametrize(
    ("arguments", "title", "compute_bound"),
    [
        ("model.learning_rate=0.5", "∏Z ≤ exp(−1.5Σγ²)", lambda history: history["z"].cumprod(0)),
        (
            "data.classes=4 model.depth=6 model.algorithm=discrete",
            "min(1, exp(0.5Σα)·∏Z)",
            lambda history: (history["z"] * (history["alpha"] / 2).exp()).cumprod(0),
        ),
        ("data.classes=3 model.algorithm=real", "min(1, 1.5·∏Z)", lambda history: 1.5 * history["z"].cumprod(0)),
        ("model=logitboost", "min(1, loss / ln 2)", lambda history: history["loss"] / math.log(2)),
        (
            "model=gradient_boosting data.classes=3",
            "min(1, loss / ln 2)",
            lambda history: history["loss"] / math.log(2),
        ),
        ("model=gradient_boosting model.loss=exponential", "min(1, loss)", lambda history: history["loss"]),
        (
            "model=gradient_boosting model.loss=exponential data.classes=3",
            "min(1, 1.5·loss)",
            lambda history: 1.5 * history["loss"],
        ),
    ],
)
def test_the_dashboard_shows_the_error_bound_of_each_classifier(train, tmp_path, arguments, title, compute_bound):
    train(*SMALL_RUN, "model.rounds=20", *arguments.split())
    assert_outputs_agree(tmp_path / "out")
    events = read_events(tmp_path / "out")
    history = load(tmp_path / "out/model.safetensors").history
    assert get_charts(events)[f"training error ≤ {title}"][:2] == ["train_error", "bound"]
    expected = compute_bound(history).clamp(max=1)
    assert expected[-1] < 1
    assert list(get_scalars(events)["log10_bound"].values()) == pytest.approx(expected.log10().tolist(), abs=1e-5)
    assert set(events.Tags()["histograms"]) == {MARGINS_TAG, "rows/log10_weights_over_mean"}


def test_the_multiclass_log_bound_ends_where_the_bound_underflows(train, tmp_path):
    train("+experiment=digits", "model.depth=9", "data.test_fraction=0.5", "model.rounds=300", "hydra.run.dir=out")
    points = get_scalars(read_events(tmp_path / "out"))["log10_bound"]
    bounds = read_history(tmp_path / "out")["bound"]
    assert bounds[-1] == 0
    assert points == pytest.approx(
        {step: math.log10(bound) for step, bound in enumerate(bounds, 1) if bound >= sys.float_info.min}
    )


@pytest.mark.parametrize(
    ("arguments", "other_charts"),
    [
        ("model=adaboost_regressor", [["epsilon"], ["alpha"], ["z"]]),
        ("model=gradient_boosting model.loss=squared", [["loss", "test_loss"], ["alpha"]]),
        ("model=gradient_boosting model.loss=huber", [["loss", "test_loss"], ["alpha"], ["delta"]]),
    ],
)
@pytest.mark.usefixtures("with_figures")
def test_a_regressor_reports_rmse(train, tmp_path, arguments, other_charts):
    output = train(*SMALL_RUN, "data.classes=0", "model.rounds=20", *arguments.split())
    assert_outputs_agree(tmp_path / "out")
    result = read_metrics(tmp_path / "out")
    events = read_events(tmp_path / "out")
    assert list(result) == ["train_rmse", "test_rmse", "rounds", "stop_reason"]
    assert 1 < result["test_rmse"] < 2.5  # the standard deviation is 1 for the noise, and about 3 for the target
    assert f"test RMSE {result['test_rmse']:.5g}" in output.out
    assert list(get_charts(events).values()) == [["train_rmse", "test_rmse"], *other_charts]
    assert events.Tags()["histograms"] == ["rows/log10_weights_over_mean"]


def test_scalars_are_downsampled_only_after_thousands_of_rounds(train, tmp_path):
    train("model.rounds=20001", "hydra.run.dir=long")
    points = read_events(tmp_path / "long").Scalars("bound/log10_bound")
    assert [point.step for point in points[:4096]] == list(range(1, 4097))
    assert (points[-1].step, len(points) < 10_000) == (20_001, True)
    assert -math.inf < points[-1].value < -400


def test_a_file_with_a_quoted_path_and_a_numeric_column_name(train, tmp_path):
    (tmp_path / "año (1).csv").write_text("x,2024\n" + "".join(f"{row},{row > 9}\n" for row in range(20)))
    train("data=file", 'data.path="año (1).csv"', "data.target=2024", "hydra.run.dir=out")
    assert read_metrics(tmp_path / "out")["stop_reason"] == "a learner is perfect on the training rows"
    assert load(tmp_path / "out/model.safetensors").predict([[0], [19]]).tolist() == ["False", "True"]


def test_an_integer_column_is_a_class_label_or_a_regression_target(train, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{row},{row // 10}\n" for row in range(120)))
    file = "data=file", "data.path=t.csv", "data.target=y", "model.depth=12", "model.rounds=10"
    assert "classes: 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 and 2 more" in train(*file, "hydra.run.dir=classes").out
    assert read_metrics(tmp_path / "classes")["test_error"] < 0.25
    assert "90 train rows and 30 test rows" in train(*file, "model=adaboost_regressor", "hydra.run.dir=numbers").out
    assert read_metrics(tmp_path / "numbers")["test_rmse"] < 0.5


@pytest.mark.usefixtures("with_figures")
def test_a_run_without_any_learner(train, tmp_path):
    (tmp_path / "xor.csv").write_text("a,b,y\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n")
    with pytest.warns(UserWarning, match="depth"):
        train("data=file", "data.path=xor.csv", "data.target=y", "data.test_fraction=0", "hydra.run.dir=out")
    *values, stop_reason = read_metrics(tmp_path / "out").values()
    assert values == pytest.approx([0.5, None, 0.5, None, math.log(2), None, 0])
    assert stop_reason == "no learner is better than chance"


def test_a_sweep_finishes_its_valid_jobs(train, tmp_path):
    output = train("--multirun", "model.rounds=2,0,3", status=1)
    assert [read_metrics(path.parent)["rounds"] for path in sorted(tmp_path.glob("runs/*/*/metrics.json"))] == [2, 3]
    assert "error: model.rounds is 0" in output.err


def test_early_stopping_records_every_round_and_reports_the_best(train, tmp_path):
    output = train(*SMALL_RUN, "model.patience=7", "model.monitor=error", "data.flip=0.1", "hydra.run.dir=out")
    result = read_metrics(tmp_path / "out")
    events = read_events(tmp_path / "out")
    with (tmp_path / "out/history.csv").open() as file:
        rows = list(csv.DictReader(file))
    best = min(rows, key=lambda row: float(row["validation_error"]))
    assert result["stop_reason"] == "the validation rows have stopped improving"
    assert result["rounds"] == int(best["round"]) == len(rows) - 7 == len(get_scalars(events)["alpha"]) - 7
    assert f"after round {len(rows)}: the validation" in output.out
    assert f"The best, round {best['round']}, is kept." in output.out
    for name in "test_error", "validation_error", "flipped_weight":
        assert result[name] == pytest.approx(float(best[name]))
