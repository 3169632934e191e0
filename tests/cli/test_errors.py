"""Invalid input gets a message of one line, and exit status 1."""

import re
from unittest import mock

import pytest
import torch

from tests.support.commands import run_in_process
from tests.support.runs import (
    SMALL_WAVES,
)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model.roundz=3", "no setting 'model.roundz'"),
        ("+model.roundz=3", "no setting 'model.roundz'"),
        ("model.n_estimators=100", "no setting 'model.n_estimators'; use model.rounds."),
        ("+model.max_depth=3", "no setting 'model.max_depth'; use model.depth."),
        ("+experiment=label_noise rivals.logitboost.num_leaves=4", "use rivals.logitboost.max_leaves."),
        ("+roundz=3", "no setting 'roundz'"),
        ("model.rounds=abc", "model.rounds: Value 'abc'"),
        ("model.rounds=2.5", "model.rounds"),
        ("model.rounds=1,2", "--multirun"),
        ("model.learning_rate=30", "(0, 2]"),
        ("seed=-1", "seed is -1"),
        ("sweep_metric=rmse", "auc, error, log_loss"),
        ("checkpoint_seconds=-1", "checkpoint_seconds is -1"),
        ("resume=absent model.rounds=5", "absent has no config.yaml"),
        ("model.class_weight={malign:5}", "the label 'malign'"),
        ('model.class_weight={"+1":5}', "in pairs"),
        ("model.patience=3 model.monitor=rmse", "monitor is 'rmse'"),
        ("data.test_fraction=1", "[0, 1)"),
        ("data=hastie data.rows=-4", "data.rows"),
        ("device=gpu", "auto, cpu, cuda"),
        ("device=cuda", "no GPU"),
        ("device=0", "device=cuda"),
        ("data.path=table.csv", "add data=file"),
        ("model.algorithm=reel", "discrete, real, gentle"),
        ("data=hastie data.rows=1000000000000000", "lower data.rows"),
        ("+experiment=brest_cancer", "breast_cancer, diabetes"),
        ("experiment=hastie", "+experiment="),
        ("model=boost", "adaboost_regressor, gradient_boosting, logitboost"),
        ("model.loss=squared", "add model=gradient_boosting or model=adaboost_regressor"),
        ("+model.learner=mine", "no setting 'model.learner'"),
        ("model=gradient_boosting +model.task=regression", "no setting 'model.task'"),
        ("model=gradient_boosting model.loss=mse", "huber, quantile."),
        ("model=gradient_boosting model.row_share=most", "model.row_share: Value 'most'"),
        ("model=logitboost model.max_leaves=2.5", "model.max_leaves"),
        ("model.exact=perhaps", "model.exact"),
        ("data=diabetes", "use model=adaboost_regressor"),
        ("data=waves data.classes=0 model=gradient_boosting", "model.loss=squared"),
        ("data=digits model=adaboost_regressor", "use model=adaboost,"),
        ("model=gradient_boosting model.loss=huber", "model.loss=log"),
        ("data=waves data.classes=1", "data.classes is 1"),
        ("data.flip=1", "data.flip is 1"),
        ("+experiment=diabetes data.flip=0.1", "data.flip requires a classifier"),
        ("+experiment=diabetes track_margins=true", "track_margins requires a classifier"),
        ("rivals=3", "+model@rivals.NAME="),
        ("+rivals.other=logitboost", "+model@rivals.other=NAME"),
        ("+model@rivals.adaboost=logitboost", "subdirectory name"),
        ("+model@rivals.other=adaboost_regressor", "both be classifiers"),
        ("+experiment=label_noise rivals.logitboost.l2=-1", "rivals.logitboost.l2 is -1"),
        ("+experiment=label_noise rivals.logitboost.depth=deep", "rivals.logitboost.depth"),
        ("data=file", "data.path is not set"),
        ("data=file data.path=absent.csv data.target=y", "no file"),
        ("data=file data.path=a(1).csv", "quote"),
    ],
)
def test_invalid_arguments_print_one_line_and_create_no_files(train, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    (line,) = train(*arguments.split(), status=1).err.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.slow
@pytest.mark.parametrize("error", [torch.OutOfMemoryError, MemoryError])
def test_out_of_memory_prints_one_line(train, error):
    with mock.patch("torchboost.kernels.cpu.build_index", side_effect=error):
        output = train(*SMALL_WAVES, "print_rounds=true", status=1)
    assert re.fullmatch(r"error: Out of memory on cpu: a fit of 300 rows .*\n", output.err)


@pytest.mark.slow
def test_an_error_about_labels_names_the_file_and_column(train, tmp_path):
    (tmp_path / "t.csv").write_text("x,kind\n1,0.5\n2,1.5\n3,2.5\n")
    output = train("data=file", "data.path=t.csv", "data.target=kind", status=1)
    assert re.search(r"t\.csv: column 'kind' has 3 different numbers.*use model=adaboost_regressor", output.err)


@pytest.mark.slow
def test_too_many_classes_get_advice_for_the_command(train, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{row},{row % 1025}\n" for row in range(5000)))
    output = train("data=file", "data.path=t.csv", "data.target=y", status=1)
    assert "the limit is 1,024 classes. To predict a number, use model=adaboost_regressor" in output.err


@pytest.mark.parametrize("argument", ["model=adaboost", "data=file", "rounds=3"])
def test_the_predict_command_rejects_training_settings(capsys, argument):
    assert run_in_process("predict", argument) == 1
    assert f"no setting '{argument.partition('=')[0]}'; add --help" in capsys.readouterr().err
