"""The experiments on many classes, regression, label noise and margins."""

import csv

import numpy as np
import pytest
import torch

from tests.support.runs import (
    get_charts,
    get_scalars,
    get_settings_text,
    read_events,
    read_history,
    read_metrics,
    send_signal_in_round,
)
from torchboost import load
from torchboost.cli import datasets

pytestmark = pytest.mark.slow

MODEL_NAMES = ["adaboost", "logitboost", "gradient_boosting"]


def test_digits(train, tmp_path):
    train("+experiment=digits", "hydra.run.dir=out")
    assert load(tmp_path / "out/model.safetensors").classes == tuple(range(10))
    assert read_metrics(tmp_path / "out")["test_error"] < 0.03


def test_diabetes(train, tmp_path):
    train("+experiment=diabetes", "hydra.run.dir=out")
    samples = datasets.BundledSource("diabetes", 0, 0.25).load(0, is_classification=False)
    assert read_metrics(tmp_path / "out")["test_rmse"] < 0.85 * samples["test"].y.std()


def test_label_noise(train, tmp_path):
    output = train("+experiment=label_noise", "model.rounds=150", "hydra.run.dir=out").out.splitlines()
    results = read_metrics(tmp_path / "out")
    assert list(results) == MODEL_NAMES
    for name, line in zip(MODEL_NAMES, output[2:], strict=False):
        directory = tmp_path / "out" / name
        result = results[name]
        assert result == read_metrics(directory)
        assert line.split()[:2] + line.split()[3:7] == [
            name,
            "150",
            f"{result['test_error']:.2%}",
            f"{result['test_auc']:.4f}",
            f"{result['test_log_loss']:.4f}",
            f"{result['flipped_weight']:.1%}",
        ]
        events = read_events(directory)
        metric_history = read_history(directory)["flipped_weight"]
        assert (metric_history[0], metric_history[-1]) == (pytest.approx(0.1, abs=0.01), result["flipped_weight"])
        assert get_scalars(events)["flipped_weight"] == pytest.approx(dict(enumerate(metric_history, 1)))
        assert list(get_charts(events).values()) == [
            ["test_error"],
            ["flipped_weight"],
            ["heaviest_flipped"],
            ["train_error"],
        ]
        assert f'model.name: "{name}"' in get_settings_text(events)

    adaboost, logitboost, gradient_boosting = results.values()
    assert adaboost["flipped_weight"] > logitboost["flipped_weight"] > gradient_boosting["flipped_weight"] > 0.1
    assert adaboost["heaviest_flipped"] > 2 * logitboost["heaviest_flipped"]
    assert adaboost["test_error"] > logitboost["test_error"]

    train_split = datasets.HastieSource("hastie", 0.1, 2000, 10_000).load(0)["train"]
    losses = (
        -torch.from_numpy(train_split.y) * load(tmp_path / "out/adaboost/model.safetensors")(train_split.x.double())
    ).exp()
    assert adaboost["flipped_weight"] == pytest.approx(float(losses[train_split.is_flipped].sum() / losses.sum()))

    with (tmp_path / "out/adaboost/hardest_rows.csv").open() as file:
        hardest = list(csv.DictReader(file))
    indices = [int(row["row"]) - 1 for row in hardest]
    assert [row["flipped"] == "1" for row in hardest] == train_split.is_flipped[indices].tolist()
    assert [float(row["weight"]) for row in hardest] == pytest.approx((losses / losses.sum())[indices].tolist())
    assert adaboost["flips_found"] == float(train_split.is_flipped[indices[:200]].double().mean()) > 0.55


@pytest.mark.parametrize(
    ("model", "true_targets", "wrong_target", "expected_header"),
    [
        ("adaboost", ("-1", "+1"), "+1", "row,label,weight,margin,hardness"),
        ("gradient_boosting model.loss=absolute", ("0.5", "1.5"), "9.5", "row,target,weight,residual,hardness"),
    ],
)
def test_the_hardest_row_has_the_row_number_and_label_of_the_file(
    train, tmp_path, model, true_targets, wrong_target, expected_header
):
    lines = [f"{row // 10},{wrong_target if row == 43 else true_targets[row > 100]}\n" for row in range(1, 201)]
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(lines))
    file = "data=file", "data.path=t.csv", "data.target=y", "data.test_fraction=0.1", "data.validation_fraction=0.1"
    train(*file, *f"model={model}".split(), "model.rounds=20", "hydra.run.dir=out")
    header, first_row, *_ = (tmp_path / "out/hardest_rows.csv").read_text().splitlines()
    assert (header, first_row.split(",")[:2]) == (expected_header, ["43", wrong_target])


def test_label_noise_with_many_classes_and_without_flips(train):
    arguments = "+experiment=label_noise", "model.rounds=3"
    assert "weight on flipped rows" in train(*arguments, "data=digits").out
    assert "flipped" not in train(*arguments, "data.flip=0").out.split("Saved in")[0]


def test_an_interrupted_comparison_keeps_its_rounds(train, tmp_path):
    with send_signal_in_round(5):
        output = train("+experiment=label_noise", "track_margins=true", "hydra.run.dir=out", status=130)
    assert "adaboost stopped after round 5" in output.out
    assert {name: result["rounds"] for name, result in read_metrics(tmp_path / "out").items()} == {"adaboost": 5}
    assert len((tmp_path / "out/adaboost/history.csv").read_text().splitlines()) == 1 + 5


def test_margins(train, tmp_path):
    output = train("+experiment=margins", "model.rounds=150", "hydra.run.dir=out")
    zero, last = read_metrics(tmp_path / "out")["margins"].values()
    assert zero["round"] == read_history(tmp_path / "out")["train_error"].index(0) + 1 < 30
    assert f"first reached zero in round {zero['round']}." in output.out
    assert 0 < zero["least_margin"] < last["least_margin"] / 2
    assert last["test_error"] < zero["test_error"] / 2

    model = load(tmp_path / "out/model.safetensors")
    train_split = datasets.BundledSource("digits", 0, 0.25).load(0)["train"]
    best, second = model(train_split.x).topk(2).values.T  # the best score is that of the row's true class
    margins = (best - second) / (2 * model.history["alpha"].sum())
    names = "least_margin", "margin_p5", "margin_p25", "median_margin"
    expected = np.quantile(margins, [0, 0.05, 0.25, 0.5], method="lower")
    assert [last[name] for name in names] == pytest.approx(expected)

    events = read_events(tmp_path / "out")
    assert get_charts(events)["least and median margin / Σα"] == ["least_margin", "median_margin"]
    snapshots = {point.step: point.histogram_value for point in events.Histograms("rows/normalised_margins")}
    assert (snapshots[1].min, snapshots[1].max) == pytest.approx((-1, 1))
    assert snapshots[zero["round"]].min == zero["least_margin"]


def test_margins_when_the_training_error_never_reaches_zero(train, tmp_path):
    assert "never reached zero" in train("+experiment=margins", "model.rounds=2", "hydra.run.dir=out").out
    assert read_metrics(tmp_path / "out")["margins"]["first_zero_error"] is None


def test_hastie_and_large(train, tmp_path):
    train("+experiment=hastie", "hydra.run.dir=hastie")
    assert read_metrics(tmp_path / "hastie")["rounds"] == 400
    assert 0.10 < read_metrics(tmp_path / "hastie")["test_error"] < 0.15
    train("+experiment=hastie", "model.algorithm=real", "hydra.run.dir=real")
    assert read_metrics(tmp_path / "real")["test_error"] < 0.062
    output = train("+experiment=large", "model.rounds=30", "data.features=3", "hydra.run.dir=large")
    assert "1,000,000 train rows" in output.out
    assert read_metrics(tmp_path / "large")["test_error"] < 0.25
