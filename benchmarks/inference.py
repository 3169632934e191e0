"""Times prediction, SHAP values, saving and loading against the peers."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from torch import Tensor

from benchmarks import timing, workloads
from benchmarks.fits import CLASSIFIERS, REGRESSORS
from benchmarks.peers import PEERS, FitSettings
from benchmarks.results import BenchmarkOptions, Comparison, Measurement

MEDIAN_MODEL = "AdaBoost.R2"  # not a sum of trees, so it has no SHAP values, and its stumps do not merge
FITTED_ROWS, STAGED_ROWS, EXPLAINED_ROWS = 20_000, 10_000, 200
SINGLE_ROWS = 100  # timed together


def time_inference(options: BenchmarkOptions) -> Iterator[Comparison]:
    """Seconds, with 1,000 stumps or 100 deeper trees. AdaBoost.R2 takes a weighted median of its trees. At depth 1 its
    fit ends long before 1,000 stumps, so those speedups are not like for like. Our files are flushed to the disk and
    checked as they load.
    """
    for name in options.tables or ["200000x50" if options.device == "cpu" else "2000000x50"]:
        data, values = workloads.load(name, options.device), workloads.load(name, options.device, 0).y[:FITTED_ROWS]
        x, y, peers = data.x[:FITTED_ROWS], data.y[:FITTED_ROWS], PEERS[options.device]
        for depth in 1, 3, 6:
            fit_settings = FitSettings(1000) if depth == 1 else FitSettings(100, depth, 0.3)
            models = {library: fit(x, y, fit_settings) for library, fit in (CLASSIFIERS | peers).items()}
            models[MEDIAN_MODEL] = REGRESSORS["squared"][MEDIAN_MODEL](x, values, fit_settings)
            with TemporaryDirectory() as directory:
                for title, group, operation in list_operations(data.x, depth, directory):
                    supported = {
                        library: model
                        for library, model in models.items()
                        if library != MEDIAN_MODEL or "SHAP" not in title
                    }
                    calls = {library: partial(operation, model, library) for library, model in supported.items()}
                    for call in calls.values():
                        call()
                    times = timing.time_interleaved(calls)
                    ours = {
                        library: Measurement(
                            times[library], group=None if (library, depth) == (MEDIAN_MODEL, 1) else group
                        )
                        for library in supported
                    }
                    yield Comparison(
                        f"depth {depth}: {title}", ours, {peer: Measurement(ours.pop(peer).values) for peer in peers}
                    )


def list_operations(
    x: Tensor, depth: int, directory: str
) -> Iterator[tuple[str, str | None, Callable[[Any, str], object]]]:
    """Yield each operation with its title and group. An operation takes a model and that model's name."""
    groups = ("stump row", None, "stump batch") if depth == 1 else ("tree prediction",) * 3
    single_rows = x[:SINGLE_ROWS].split(1)
    yield f"predict {SINGLE_ROWS} rows, one by one", groups[0], lambda model, _: [*map(model, single_rows)]
    yield "predict 1,000 rows", groups[1], lambda model, _: model(x[:1000])
    yield f"predict {len(x):,} rows", groups[2], lambda model, _: model(x)
    yield f"stages of {STAGED_ROWS:,} rows", None, lambda model, _: deque(model.staged(x[:STAGED_ROWS]), 0)
    yield f"SHAP values of {EXPLAINED_ROWS} rows", None, lambda model, _: model.shap(x[:EXPLAINED_ROWS])
    yield "save", None, lambda model, name: model.save(f"{directory}/{name}")
    yield "load", None, lambda model, name: model.load(f"{directory}/{name}")
