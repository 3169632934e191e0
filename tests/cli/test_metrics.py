"""The commands' AUC and log loss equal scikit-learn's."""

import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

from tests.support.commands import run_in_process
from tests.support.runs import (
    read_metrics,
    send_signal_in_round,
)
from torchboost import load
from torchboost.cli import metrics


def write_table(path, class_count, seed):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame({"a": generator.normal(size=200), "b": generator.normal(size=200)})
    noisy = table["a"] + table["b"] + generator.normal(size=200)
    table["y"] = pd.qcut(noisy, class_count, labels=["z", "m", "c"][:class_count]).astype(str)
    table["w"] = generator.integers(0, 4, 200)
    table.to_csv(path, index=False)
    return pd.read_csv(path)


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 3])
def test_both_commands_report_weighted_auc_and_log_loss(train, tmp_path, capsys, class_count):
    splits = "train", "validation", "test"
    tables = {split: write_table(tmp_path / f"{split}.csv", class_count, seed) for seed, split in enumerate(splits)}
    paths = "data.path=train.csv", "data.validation_path=validation.csv", "data.test_path=test.csv"
    model = "model=logitboost", "model.rounds=9"
    output = train("data=file", *paths, "data.target=y", "data.weight=w", *model, "hydra.run.dir=out").out
    for split, table in tables.items():
        probabilities = load(tmp_path / "out/model.safetensors").predict_proba(table[["a", "b"]]).numpy()
        scores = probabilities[:, 1] if class_count == 2 else probabilities
        auc = roc_auc_score(table["y"], scores, sample_weight=table["w"], multi_class="ovr")
        loss = log_loss(table["y"], probabilities, sample_weight=table["w"])
        saved = read_metrics(tmp_path / "out")
        assert (saved[f"{split}_auc"], saved[f"{split}_log_loss"]) == pytest.approx((auc, loss))
        assert f"{split} AUC {auc:.4f}" in output
        assert f"{split} log loss {loss:.4f}" in output

    assert run_in_process("predict", "checkpoint=out", "data.path=test.csv", "output=predictions.csv") == 0
    assert capsys.readouterr().out.splitlines()[-1] == f"AUC {auc:.4f}, log loss {loss:.4f}"


@pytest.mark.slow
def test_an_interrupted_run_omits_auc_and_log_loss(train, tmp_path):
    with send_signal_in_round(3):
        output = train("hydra.run.dir=out", status=130)
    assert [read_metrics(tmp_path / "out")[key] for key in ("test_auc", "test_log_loss")] == [None, None]
    assert not re.search("AUC|log loss", output.out)


@pytest.mark.parametrize("class_count", [2, 3])
def test_auc_separates_probabilities_that_round_to_zero_or_one(class_count):
    logits = torch.zeros(4, class_count, dtype=torch.float64)
    logits[:, 1] = torch.tensor([1000, 2000, 3000, 4000])
    assert logits.softmax(1).unique().tolist() == [0, 1]
    assert metrics.compute_probability_metrics(logits, np.array([0, 1, 0, 1]), None)["auc"] == 0.75


def test_auc_of_one_class_is_omitted():
    values = metrics.compute_probability_metrics(torch.zeros(2, 2), np.array([1, -1]), None)
    assert values == {"log_loss": pytest.approx(np.log(2))}


def test_a_full_buffer_keeps_a_uniform_sample():
    buffer = metrics.ProbabilityBuffer()
    with mock.patch.object(metrics, "MAX_BUFFERED_LOGITS", 8000):
        for positive in np.linspace(0.1, 0.9, 20):  # sorted, so that a prefix or a suffix would be biased
            buffer.add(np.tile(np.log([1 - positive, positive]), (1000, 1)), np.ones(1000, int), None)
    assert 2000 < buffer.row_count <= 4000
    assert buffer.compute_metrics()["log_loss"] == pytest.approx(-np.log(np.linspace(0.1, 0.9, 20)).mean(), rel=0.05)
