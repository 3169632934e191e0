"""A checkpoint deletes the results of an interrupted fit, and keeps those of a finished one."""

import pytest

from torchboost import AdaBoost
from torchboost.cli.run_directory import CHECKPOINT_FILE, METRICS_FILE, MODEL_FILE, RunDirectory

X = [[0.0], [1.0], [2.0], [3.0]]
Y = [0, 1, 1, 0]


@pytest.mark.parametrize("saved_state", ["finished", "interrupted", "corrupt"])
def test_a_checkpoint_keeps_only_the_results_of_a_finished_fit(tmp_path, saved_state):
    model = AdaBoost(2).fit(X, Y, callbacks=[lambda _: saved_state == "interrupted"])
    directory = RunDirectory(tmp_path)
    directory.save_results(model, {"alpha": [1.0]}, None, {"stop_reason": "any text"})
    if saved_state == "corrupt":
        (tmp_path / MODEL_FILE).write_text("not a model")
    directory.save_checkpoint(model)
    assert directory.has_file(CHECKPOINT_FILE)
    assert directory.has_file(MODEL_FILE) == directory.has_file(METRICS_FILE) == (saved_state == "finished")
