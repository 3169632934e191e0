"""Times whole fits against the peers."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch import Tensor

from benchmarks import timing, workloads
from benchmarks.peers import PEERS, FitSettings, TorchBoost
from benchmarks.results import BenchmarkOptions, Comparison, Measurement
from benchmarks.workloads import Workload
from torchboost import AdaBoost, AdaBoostRegressor, GradientBoosting, LogitBoost

# The `l2` that equals XGBoost's default of 1, by class count, since our scores and hessians are scaled differently.
XGBOOST_PENALTIES = {0: 1, 2: 4}
XGBOOST_MULTICLASS_PENALTY = 0.5


def fit_gradient_boosting(x: Tensor, y: Tensor, fit_settings: FitSettings, **settings: Any) -> TorchBoost:
    defaults = {"feature_share": 1, "l2": XGBOOST_PENALTIES.get(fit_settings.classes, XGBOOST_MULTICLASS_PENALTY)}
    if not fit_settings.classes:
        defaults["loss"] = "squared"
    return TorchBoost(GradientBoosting, x, y, fit_settings, **defaults | settings)


ADABOOSTS = {name: partial(TorchBoost, AdaBoost, algorithm=name) for name in ("discrete", "real", "gentle")}
CLASSIFIERS = ADABOOSTS | {"LogitBoost": partial(TorchBoost, LogitBoost), "gradient": fit_gradient_boosting}
REGRESSORS = {
    "squared": {
        "gradient": partial(fit_gradient_boosting, loss="squared"),
        "AdaBoost.R2": partial(TorchBoost, AdaBoostRegressor),
    },
    "absolute": {loss: partial(fit_gradient_boosting, loss=loss) for loss in ("absolute", "huber")},
}

LARGE_CELLS = 5 * 10**6
SHAPES = {
    "cpu": ["1000x10", "10000x20", "100000x50", "20000x2000", "1000000x100", "10000000x10"],
    "cuda": ["10000x20", "100000x50", "1000000x100", "100000x2000", "10000000x28", "10000000x100"],
}
FEWER_ROUNDS_ON_CPU = {"20000x2000": 500, "1000000x100": 500, "10000000x10": 200}  # or the peers take minutes
IRREGULAR_TABLES = [f"250000x20:{kind}" for kind in workloads.KINDS if kind]
TWO_CLASS_SETS = ["sonar", "breast", "spambase", "mushroom", "adult", "skin"]
FAMILY_TABLES = {"cpu": "100000x50", "cuda": "1000000x50"}


def time_fits(
    fits: dict[Any, Callable[..., Any]], data: Workload, fit_settings: FitSettings, reports_loss: bool = False
) -> dict[Any, Measurement]:
    """Time each fit after a warm-up, and note its test error, or with `reports_loss` its test loss."""
    models = {}

    def fit(name: Any) -> None:
        models[name] = fits[name](data.x, data.y, fit_settings)

    def describe_result(model: Any) -> str:
        round_count = model.model.round_count if isinstance(model, TorchBoost) else fit_settings.rounds
        scores = model(data.test_x)
        if reports_loss:
            is_half_log_odds = isinstance(model, TorchBoost) and fit_settings.classes == 2
            return f"{data.compute_loss(2 * scores if is_half_log_odds else scores):.5g}"
        if round_count < fit_settings.rounds:
            return f"{data.format_error(scores)}; ended after {round_count} rounds"
        return data.format_error(scores)

    warm_up_rows = slice(None if data.x.is_cuda else 20_000)  # Triton compiles for the table's size
    for variant in fits.values():
        variant(data.x[warm_up_rows], data.y[warm_up_rows], fit_settings._replace(rounds=2))
    times = timing.time_interleaved({name: partial(fit, name) for name in fits})
    return {name: Measurement(times[name], describe_result(models[name])) for name in fits}


def assign_group(measurement: Measurement, group: str | None) -> Measurement:
    """A fit that ended early is not comparable, so it belongs to no group."""
    return Measurement(measurement.values, measurement.note, None if "ended" in measurement.note else group)


def time_stumps(options: BenchmarkOptions) -> Iterator[Comparison]:
    """Seconds to fit two-class stumps, with the test error in brackets. There are 1,000 rounds unless stated."""
    shapes, peers = SHAPES[options.device], PEERS[options.device]
    for name in options.tables or [*shapes, *IRREGULAR_TABLES, *TWO_CLASS_SETS * bool(options.data)]:
        data = workloads.load(name, options.device, directory=options.data)
        rounds = FEWER_ROUNDS_ON_CPU.get(name, 1000) if options.device == "cpu" else 1000
        measurements = time_fits(ADABOOSTS | peers, data, FitSettings(rounds))
        is_large = data.x.numel() >= LARGE_CELLS
        other_group = "other stumps" if is_large else None
        groups = {"discrete": "large stumps" if is_large else "small stumps"}
        ours = {variant: assign_group(measurements[variant], groups.get(variant, other_group)) for variant in ADABOOSTS}
        case = name if rounds == 1000 else f"{name}, {rounds} rounds"
        yield Comparison(case, ours, {peer: measurements[peer] for peer in peers})


def time_family(options: BenchmarkOptions) -> Iterator[Comparison]:
    """Seconds for 100 rounds at learning rate 0.3, with the test error or RMSE in brackets. With more than two classes,
    discrete AdaBoost is SAMME. Gradient boosting sees every feature and has no limit on leaves.
    """
    for name in options.tables or [FAMILY_TABLES[options.device]]:
        for classes in 2, 5, 0:
            data = workloads.load(name, options.device, classes)
            for depth in 1, 6:
                for loss, models in ({"squared": CLASSIFIERS} if classes else REGRESSORS).items():
                    yield from time_exact_and_binned(name, models, data, FitSettings(100, depth, 0.3, classes, loss))


def time_exact_and_binned(
    table: str, models: dict[str, Callable[..., Any]], data: Workload, fit_settings: FitSettings
) -> Iterator[Comparison]:
    def get_group(name: str, exact: bool) -> str | None:
        if fit_settings.depth > 1 or name not in ADABOOSTS:
            return "exact family" if exact else "binned family"
        return "other stumps" if exact and (fit_settings.classes > 2 or name != "discrete") else None

    peers, exact_options = PEERS[data.x.device.type], (False, True)
    fits = {(name, exact): partial(model, exact=exact) for name, model in models.items() for exact in exact_options}
    measurements = time_fits(fits | peers, data, fit_settings)
    task = f"{fit_settings.classes} classes" if fit_settings.classes else f"{fit_settings.loss} loss"
    for name in models:
        ours = {
            f"`{exact=}`": assign_group(measurements[name, exact], get_group(name, exact)) for exact in exact_options
        }
        yield Comparison(
            f"{table}, {task}, depth {fit_settings.depth}: {name}", ours, {peer: measurements[peer] for peer in peers}
        )
