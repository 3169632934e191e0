"""Times each interface to a fit, and the overheads of start-up and of the dashboard."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch

from benchmarks import timing, workloads
from benchmarks.peers import PEERS, FitSettings
from benchmarks.results import BenchmarkOptions, Comparison, Measurement
from torchboost import AdaBoost, Booster, GradientBoosting
from torchboost.cli.callbacks import CheckpointCallback
from torchboost.dashboard import Dashboard
from torchboost.sklearn import AdaBoostClassifier

ROUNDS = 1000
CHECKPOINT_SECONDS = 1.0  # far more often than by default, so that a short fit has some
READ_TABLE_SCRIPT = "import pandas as pd, xgboost; x = pd.read_parquet('table.parquet'); y = x.pop('y')\n"
XGBOOST_TRAIN_SCRIPT = (
    "xgboost.XGBClassifier(n_estimators={}, max_depth=1, device='{}').fit(x, y).save_model('model.ubj')"
)
XGBOOST_PREDICT_SCRIPT = (
    "p = xgboost.Booster(model_file='model.ubj').inplace_predict(x); pd.DataFrame({'p': p}).to_parquet('p.parquet')"
)


def time_interfaces(options: BenchmarkOptions) -> Iterator[Comparison]:
    """Seconds for 1,000 two-class stumps. The wrapper gets a data frame. The peers use their native interface."""
    for name in options.tables or ["1000x30", "100000x50"]:
        yield time_interfaces_on(name, options.device)


def time_interfaces_on(name: str, device: str) -> Comparison:
    x, y, test_x, test_y, _ = workloads.load(name, device)
    frame, labels = pd.DataFrame(x.cpu().numpy()).add_prefix("x"), y.cpu().numpy()
    interfaces = {
        "module": lambda: AdaBoost(ROUNDS).fit(x, y),
        "with weights": lambda: AdaBoost(ROUNDS).fit(x, y, 1 + y),
        "with validation": lambda: AdaBoost(ROUNDS).fit(x, y, validation=(test_x[: len(x)], test_y[: len(x)])),
        "a round at a time": lambda: list(AdaBoost(ROUNDS).start(x, y)),
        "scikit-learn wrapper": lambda: AdaBoostClassifier(n_estimators=ROUNDS, device=device).fit(frame, labels),
    }
    for interface in interfaces.values():
        interface()
    times = timing.time_interleaved(
        interfaces | {peer: partial(fit, x, y, FitSettings(ROUNDS)) for peer, fit in PEERS[device].items()}
    )
    variants = {interface: Measurement(times[interface]) for interface in interfaces}
    return Comparison(name, variants, {peer: Measurement(times[peer]) for peer in PEERS[device]})


def run_python(directory: str, *arguments: str, **variables: str) -> None:
    subprocess.run(
        [sys.executable, *arguments], cwd=directory, env=os.environ | variables, check=True, capture_output=True
    )


def time_commands(options: BenchmarkOptions) -> Iterator[Comparison]:
    """Seconds for whole processes on a Parquet file, with 1,000 stumps. XGBoost's is a script with no dashboard."""
    device = f"device={options.device}"
    for name in options.tables or ["10000x20", "300000x50"]:
        x, y, *_ = workloads.load(name)
        with TemporaryDirectory() as directory:
            pd.DataFrame(x.numpy()).add_prefix("x").assign(y=y.numpy()).to_parquet(f"{directory}/table.parquet")
            run, table = partial(run_python, directory), "data.path=table.parquet"
            settings = "data=file", table, "data.target=y", "data.test_fraction=0", f"model.rounds={ROUNDS}", device
            train = partial(run, "-m", "torchboost.train", *settings)
            train("hydra.run.dir=run")
            settings = "checkpoint=run", table, "output=out.parquet", "overwrite=true", device
            predict = partial(run, "-m", "torchboost.predict", *settings)
            predict()
            for title, ours, script in [
                ("train", train, XGBOOST_TRAIN_SCRIPT.format(ROUNDS, options.device)),
                ("predict", predict, XGBOOST_PREDICT_SCRIPT),
            ]:
                times = timing.time_interleaved(
                    {"ours": ours, "xgboost": partial(run, "-c", READ_TABLE_SCRIPT + script)}
                )
                yield Comparison(
                    f"{title}, {name}",
                    {"command": Measurement(times["ours"])},
                    {"xgboost": Measurement(times["xgboost"])},
                )


def time_overheads(options: BenchmarkOptions) -> Iterator[Comparison]:
    """Seconds, with a multiple that is a cost rather than a speedup. A checkpoint is written every second."""

    def time_overhead(case: str, group: str | None, work: Any, baseline: str, run_baseline: Any) -> Comparison:
        times = timing.time_interleaved({"ours": work, baseline: run_baseline})
        return Comparison(
            case,
            {"time": Measurement(times["ours"], group=group)},
            {baseline: Measurement(times[baseline])},
            is_cost=True,
        )

    with TemporaryDirectory() as directory:
        run = partial(
            run_python, directory, "-m", "torchboost.train", "+experiment=breast_cancer", f"device={options.device}"
        )
        run()
        import_torch = partial(run_python, directory, "-c", "import torch")
        start_up = time_overhead("`+experiment=breast_cancer`", "start-up", run, "`import torch`", import_torch)
        yield start_up
        caches = {"NUMBA_CACHE_DIR": f"{directory}/numba", "TRITON_CACHE_DIR": f"{directory}/triton"}
        added = timing.measure_seconds(partial(run, **caches)) - median(start_up.variants["time"].values)
        yield Comparison(
            "compilation in its first run",
            {"time": Measurement([timing.round_measurement(added)], group="compilation")},
        )

        for name, title, model in [
            ("100000x50", "2,500 stumps", AdaBoost(2500)),
            ("1000000x20", "500 stumps", AdaBoost(500)),
            ("100000x50", "60 trees", GradientBoosting(60)),
        ]:
            x, y, *_ = workloads.load(name, options.device)
            fit_observed, run_baseline = partial(fit_with_dashboard, model, x, y, directory), partial(model.fit, x, y)
            fit_observed()
            yield time_overhead(
                f"dashboard and checkpoints, {title} on {name}", "dashboard", fit_observed, "`fit`", run_baseline
            )

    x, y, *_ = workloads.load("100000x50", options.device)
    fit = partial(AdaBoost(ROUNDS).fit, x, y)
    for count in 1, torch.get_num_threads():
        yield time_overhead(
            f"stumps on 100000x50, busy processes: {count}", None, occupy_cores(count)(fit), "none", fit
        )


def fit_with_dashboard(model: Booster, x: torch.Tensor, y: torch.Tensor, directory: str) -> None:
    checkpoints = CheckpointCallback(lambda: model.save(f"{directory}/checkpoint"), CHECKPOINT_SECONDS)
    model.fit(x, y, callbacks=[Dashboard(directory), checkpoints])


@contextmanager
def occupy_cores(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()
