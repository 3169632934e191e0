"""A sweep selects on validation rows, summarizes its jobs, and reports failures under any launcher or sweeper."""

import csv
import math
import tomllib
from unittest import mock

import pytest
import yaml
from hydra._internal.hydra import Hydra
from packaging.requirements import Requirement

from tests.support.processes import ROOT, run_python
from tests.support.runs import (
    SMALL_WAVES,
    read_metrics,
    send_signal_in_round,
)
from torchboost import Training

SWEEP = "--multirun", "hydra.sweep.dir=out"
OPTUNA = "hydra/sweeper=optuna", "hydra.sweeper.sampler.seed=0"


def read_summary(directory):
    with (directory / "summary.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def objectives(monkeypatch):
    """Collects the values that Hydra's basic sweeper receives."""
    multirun = Hydra.multirun
    values = []

    def run_and_collect(hydra, **arguments):
        values.extend(job.return_value for batch in multirun(hydra, **arguments) for job in batch)

    monkeypatch.setattr(Hydra, "multirun", run_and_collect)
    return values


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "key"),
    [
        ("", "validation_auc"),
        ("sweep_metric=error", "validation_error"),
        ("sweep_metric=log_loss", "validation_log_loss"),
        ("data.classes=0 model=adaboost_regressor", "validation_rmse"),
    ],
)
def test_the_sweeper_receives_the_validation_metric(train, tmp_path, objectives, arguments, key):
    output = train(*SWEEP, *SMALL_WAVES, "model.rounds=1,12,4", *arguments.split())
    assert output.out.count("240 train rows and 100 test rows and 60 validation rows") == 3
    values = [read_metrics(tmp_path / f"out/{job}")[key] for job in range(3)]
    assert objectives == [1 - value if key == "validation_auc" else value for value in values]
    rows = read_summary(tmp_path / "out")
    assert [float(row[key]) for row in rows] == sorted(values, reverse=key == "validation_auc")
    assert {row["ranked_by"] for row in rows} == {key}


@pytest.mark.slow
def test_the_test_labels_do_not_affect_the_ranking(train, tmp_path, objectives):
    for name, inverted in ("train", False), ("original", False), ("inverted", True):
        lines = (f"{row},{(row // 20 % 2 == 1) != inverted}\n" for row in range(100))
        (tmp_path / f"{name}.csv").write_text("x,y\n" + "".join(lines))
    for name in "original", "inverted":
        data = "data=file", "data.path=train.csv", "data.target=y", f"data.test_path={name}.csv"
        output = train("--multirun", f"hydra.sweep.dir={name}", *data, "model.rounds=1,30")
        assert [row["model.rounds"] for row in read_summary(tmp_path / name)] == ["30", "1"]
        title, _, best, worst, _ = output.out.splitlines()[-5:]
        assert title == "Jobs by validation AUC, best first:"
        assert (best.split()[:2], worst.split()[:2]) == (["1", "model.rounds=30"], ["0", "model.rounds=1"])
    assert objectives[:2] == objectives[2:]
    assert read_metrics(tmp_path / "inverted/1")["test_error"] > 0.9


@pytest.mark.slow
def test_jobs_with_and_without_patience_share_their_validation_rows(train):
    output = train(*SWEEP, *SMALL_WAVES, "model.rounds=2", "model.patience=null,5")
    assert output.out.count("60 validation rows") == 2


@pytest.mark.slow
def test_failed_jobs_come_last_and_their_text_is_escaped(train, tmp_path, objectives):
    train(*SWEEP, *SMALL_WAVES, "model.rounds=2", r"model.algorithm=@SUM\(1\),real", status=1)
    succeeded, failed = read_summary(tmp_path / "out")
    assert (succeeded["job"], succeeded["failure"], failed["job"], failed["validation_auc"]) == ("1", "", "0", "")
    assert failed["model.algorithm"].startswith("'@SUM")
    assert "algorithm is '@SUM(1)'" in failed["failure"]
    assert objectives[0] == math.inf
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["1", "multirun.yaml", "summary.csv"]


@pytest.mark.slow
def test_a_fit_that_raises_a_value_error_fails_only_its_job(train, tmp_path):
    advance = Training.advance

    def advance_or_diverge(training, rounds):
        if training.rounds == 3:
            raise ValueError("The fit has diverged; lower learning_rate.")
        return advance(training, rounds)

    with mock.patch.object(Training, "advance", advance_or_diverge):
        train(*SWEEP, *SMALL_WAVES, "model.rounds=3,2", status=1)
    assert [row["failure"] for row in read_summary(tmp_path / "out")] == [
        "",
        "The fit has diverged; lower learning_rate.",
    ]


@pytest.mark.slow
def test_without_validation_rows_nothing_is_ranked(train, tmp_path, objectives):
    output = train(*SWEEP, *SMALL_WAVES, "model.rounds=1,12", "data.validation_fraction=0")
    assert "Jobs in launch order" in output.out
    assert [(row["job"], row["ranked_by"]) for row in read_summary(tmp_path / "out")] == [("0", ""), ("1", "")]
    assert objectives == [math.inf, math.inf]


@pytest.mark.slow
def test_resuming_completes_the_summary_and_a_wrong_command_line_keeps_it(train, tmp_path):
    arguments = "--multirun", *SMALL_WAVES, "model.rounds=2,9"
    train(*arguments, "hydra.sweep.dir=uninterrupted")
    with send_signal_in_round(5, model_index=1):
        train(*arguments, "hydra.sweep.dir=out", status=130)
    assert [row["job"] for row in read_summary(tmp_path / "out")] == ["0"]
    train("resume=out/1")
    train(*arguments, "resume=out")
    train(*arguments, "seed=1", "resume=out", status=1)
    assert read_summary(tmp_path / "out") == read_summary(tmp_path / "uninterrupted")


@pytest.mark.slow
def test_a_sweep_of_the_previous_release_resumes_on_all_its_training_rows(train, tmp_path):
    with send_signal_in_round(5):
        train(*SMALL_WAVES, "model.rounds=9", "hydra.run.dir=out/0", status=130)
    file = tmp_path / "out/0/config.yaml"
    saved = yaml.safe_load(file.read_text())
    del saved["sweep_metric"]
    file.write_text(yaml.safe_dump(saved))
    output = train("--multirun", *SMALL_WAVES, "model.rounds=9,4", "resume=out")
    assert "resumes after round 5" in output.out
    assert output.out.count("300 train rows and 100 test rows;") == 2


@pytest.mark.slow
def test_optuna_continues_after_failed_trials(train, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = "hydra.sweeper.n_trials=6", "hydra.sweeper.sampler.n_startup_trials=3", "model.learning_rate=interval(1,3)"
    train(*SWEEP, *SMALL_WAVES, *OPTUNA, *search, "model.rounds=4", status=1)
    rows = read_summary(tmp_path / "out")
    assert [bool(row["failure"]) for row in rows] == [float(row["model.learning_rate"]) > 2 for row in rows]
    assert (len(rows), rows[0]["failure"], bool(rows[-1]["failure"])) == (6, "", True)
    best = yaml.safe_load((tmp_path / "out/optimization_results.yaml").read_text())
    assert best["best_value"] == 1 - float(rows[0]["validation_auc"])
    assert "already contains a sweep" in train(*SWEEP, *SMALL_WAVES, *OPTUNA, *search, status=1).err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argument", "message"),
    [("data.validation_fraction=0", "requires validation rows"), ("data.validation_fraction=0.1", "two classes")],
)
def test_optuna_requires_a_defined_objective(train, argument, message):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    assert message in train(*SWEEP, *OPTUNA, "hydra.sweeper.n_trials=1", "data=textbook", argument, status=1).err


@pytest.mark.slow
@pytest.mark.parametrize("labels", [("low", "high", "other"), (0, 1, 5), ("false", "true", "other")])
@pytest.mark.parametrize("metric", ["auc", "log_loss"])
def test_labels_that_training_lacks_count_only_in_the_error(train, tmp_path, objectives, labels, metric):
    low, high, other = labels
    (tmp_path / "train.csv").write_text(f"x,y\n1,{low}\n2,{low}\n98,{high}\n99,{high}\n")
    known_rows = f"x,y\n1,{low}\n99,{high}\n99,{low}\n"
    (tmp_path / "known.csv").write_text(known_rows)
    (tmp_path / "all.csv").write_text(f"{known_rows}99,{other}\n")
    data = "data=file", "data.path=train.csv", "data.target=y", "data.test_path=${data.validation_path}"
    model = "model=logitboost", "model.rounds=2", "model.patience=2", f"model.monitor={metric}"
    train(*SWEEP, *data, *model, "data.validation_path=known.csv,all.csv", f"sweep_metric={metric}")
    expected, actual = read_metrics(tmp_path / "out/0"), read_metrics(tmp_path / "out/1")
    assert expected["test_auc"] == 0.75
    assert actual == expected | {"test_error": 0.5, "validation_error": 0.5}
    assert objectives[0] == objectives[1] < math.inf


@pytest.mark.slow
def test_a_label_that_training_lacks_does_not_define_the_auc(train, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    (tmp_path / "train.csv").write_text("x,y\n1,low\n99,high\n")
    (tmp_path / "validation.csv").write_text("x,y\n1,low\n99,other\n")
    data = "data=file", "data.path=train.csv", "data.target=y", "data.validation_path=validation.csv"
    assert "two classes" in train(*SWEEP, *OPTUNA, "hydra.sweeper.n_trials=1", *data, status=1).err


@pytest.mark.slow
def test_a_failed_job_under_joblib_sets_the_exit_status(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    run_python("-m", "torchboost.train", *SWEEP, *SMALL_WAVES, *launcher, "model.rounds=0,2", cwd=tmp_path, status=1)
    rows = read_summary(tmp_path / "out")
    assert [(row["job"], row["rounds"], row["failure"].partition(";")[0]) for row in rows] == [
        ("1", "2", ""),
        ("0", "", "model.rounds is 0"),
    ]


@pytest.mark.slow
def test_the_predict_command_runs_under_joblib_too(train, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    train("data=textbook", "model.rounds=3", "hydra.run.dir=run")
    (tmp_path / "x.csv").write_text("0\n4\n")
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    arguments = "checkpoint=absent,run", "data.path=x.csv", "output=y.csv"
    process = run_python("-m", "torchboost.predict", *SWEEP, *launcher, *arguments, cwd=tmp_path, status=1)
    assert "no model at absent" in process.stderr
    assert [line.split(",")[0] for line in (tmp_path / "y.csv").read_text().splitlines()[1:]] == ["1", "-1"]


@pytest.mark.parametrize(("name", "excluded"), [("hydra-core", "1.4.0"), ("numba", "0.69.0")])
def test_untested_releases_are_excluded(name, excluded):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (requirement,) = (entry for entry in map(Requirement, dependencies) if entry.name == name)
    assert excluded not in requirement.specifier
