"""The dashboard as a callback: what it writes, and when."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.plugins.hparams import metadata
from torch.utils.tensorboard import SummaryWriter

from tests.support.processes import run_python
from tests.support.runs import get_scalars, read_events
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost, ModuleLearner
from torchboost.dashboard import Dashboard, callback
from torchboost.dashboard.layout import OVERVIEW_GROUP

RNG = np.random.default_rng(0)
X = torch.from_numpy(RNG.normal(size=(400, 2)))
Y = (X.square().sum(1) + 0.5 * torch.from_numpy(RNG.normal(size=400)) > 1.4).long()
DATA = {"x": X[:300], "y": Y[:300], "validation": (X[300:], Y[300:])}


def read_card_titles(directory):
    """Returns the titles of the cards that TensorBoard opens on, in TensorBoard's order."""
    tags_by_type = read_events(directory).Tags()
    tags = sorted(tags_by_type["scalars"] + tags_by_type["histograms"] + tags_by_type["images"])
    assert tags[0].startswith(OVERVIEW_GROUP)
    return [tag.split(" ", 2)[2] for tag in tags if tag.startswith(OVERVIEW_GROUP)]


@pytest.mark.slow
def test_cards_are_written_to_summary_writer_that_stays_open(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("mine/loss", 3, 1)
        model = AdaBoost(40).fit(**DATA, callbacks=[Dashboard(writer)])
        writer.add_scalar("mine/loss", 2, 2)
    assert torch.equal(model(X), AdaBoost(40).fit(**DATA)(X))
    assert read_card_titles(tmp_path) == [
        "training error ≤ ∏Z ≤ exp(−2Σγ²)",
        "margins",
        "effective sample size",
        "error",
        "confusion matrix",
        "precision and recall",
        "step function 1",
        "step function 2",
        "decision boundary",
    ]
    points = get_scalars(read_events(tmp_path))
    assert points["loss"] == {1: 3, 2: 2}
    assert list(points["validation_error"].values()) == model.history["validation_error"].float().tolist()
    sizes = points["3 effective sample size"]
    epsilon = float(model.history["epsilon"][0])
    assert sizes[1] == pytest.approx(4 * epsilon * (1 - epsilon) * 300)  # each side now has half of the weight
    assert sizes[40] == pytest.approx(1 / float(model.weights.square().sum()))


@pytest.mark.slow
def test_hparams_has_settings_and_result_of_kept_round(tmp_path):
    model = LogitBoost(100, depth=4, patience=5, class_weight={0: 2}).fit(**DATA, callbacks=[Dashboard(tmp_path)])
    events = read_events(tmp_path)
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    settings = metadata.parse_session_start_info_plugin_data(content).hparams
    assert (settings["depth"].number_value, settings["class_weight"].string_value) == (4, "{0: 2.0}")
    assert get_scalars(events)["validation error"][model.round_count + 5] == pytest.approx(
        float(model.history["validation_error"][-1])
    )


@pytest.mark.slow
def test_figures_are_drawn_during_fit_and_after_stop(tmp_path, monkeypatch):
    for name in "MIN_FIGURE_INTERVAL_SECONDS", "FIGURE_ELAPSED_RATIO", "FIGURE_COST_RATIO":
        monkeypatch.setattr(callback, name, 0)
    AdaBoost(40).fit(**DATA, callbacks=[Dashboard(str(tmp_path / "new/directory")), lambda round_: round_.number == 3])
    assert [image.step for image in read_events(tmp_path / "new/directory").Images("1 story/4 error")] == [1, 2, 3]


def create_frame_with_special_names():
    city = RNG.choice(["東京", "a\nb", "$x$", "long " * 40, None], 400)
    return pd.DataFrame({"": pd.Timestamp("2020") + pd.to_timedelta(X[:, 0].numpy(), "h"), "<b>街</b>": city})


def create_date_frame(start, unit, scale):
    """Returns dates whose range Matplotlib cannot label: near the year 10000, or within microseconds."""
    offsets = (X[:, 0].abs().numpy() * scale).astype(f"timedelta64[{unit}]")
    return pd.DataFrame({"date": np.datetime64(start, "us") + offsets, "number": X[:, 1].numpy()})


def create_extreme_matrix():
    x = X.clone()
    x[:, 1] = torch.tensor([math.inf, -math.inf, math.nan, 1.7e308, -1.7e308], dtype=torch.float64).repeat(80)
    return x


def create_module_learner():
    return ModuleLearner(torch.nn.Linear(2, 2), epochs=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "x", "y", "last_title"),
    [
        (AdaBoost(30), create_frame_with_special_names(), Y, "decision boundary"),
        (LogitBoost(9), create_frame_with_special_names(), np.arange(400) % 14, "decision boundary"),
        (AdaBoost(9), create_date_frame("9999-12-31", "D", -(10**5)), Y, "decision boundary"),
        (AdaBoost(9), create_date_frame("2120-01-01", "us", 10), Y, "decision boundary"),
        (AdaBoost(30), create_extreme_matrix(), Y, "decision boundary"),
        (AdaBoost(5), X.where(Y[:, None] > 0, math.nan)[:, :1], Y, "step function 1"),
        (AdaBoost(5), (X * 3).long() + 2**60, Y, "decision boundary"),
        (AdaBoost(5, depth=3), torch.cat([X, X], 1), Y, "importances"),
        (AdaBoost(2, learner=create_module_learner), X.float(), (X[:, 0] > 0).long(), "decision boundary"),
        (AdaBoostRegressor(5), X * torch.tensor([1, 0]), X[:, 0] * 1e30, "predictions"),
        (GradientBoosting(5, 1.0, loss="squared", l2=0.0, feature_share=1.0), X.sign(), X[:, 0].sign(), "predictions"),
    ],
)
def test_any_model_and_table_is_drawn_without_warnings(tmp_path, model, x, y, last_title):
    torch.manual_seed(0)
    model.fit(x, y, np.arange(400) % 3, callbacks=[Dashboard(tmp_path)])
    assert read_card_titles(tmp_path)[-1] == last_title


def test_invalid_destination_raises():
    with pytest.raises(TypeError, match="pass a directory"):
        Dashboard(None)


@pytest.mark.slow
def test_matplotlib_is_imported_lazily_and_without_pyplot():
    script = """
import sys
import torchboost.dashboard
assert "matplotlib" not in sys.modules
from torchboost.dashboard.card import Card
Card("title").render_png()
assert "matplotlib.pyplot" not in sys.modules
"""
    run_python("-c", script)
