"""Gradient-boosted trees: beside the peers, with each option against a baseline, and with many classes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from benchmarks import timing, workloads
from benchmarks.fits import fit_gradient_boosting, time_fits
from benchmarks.peers import PEERS, FitSettings
from benchmarks.results import BenchmarkOptions, Comparison, Measurement
from torchboost import AdaBoostRegressor, GradientBoosting

ROUNDS, DEPTH, LEARNING_RATE = 100, 6, 0.3
TUNED_TABLES = {
    "cpu": ["10000x20", "100000x50"],
    "cuda": ["10000x20", "100000x50", "1000000x50", "10000000x28", "400000x2000"],
}
UNTUNED_TABLES = {
    "cpu": ["3000x30", "20000x300", "500000x16", "60000x35:skewed", "60000x35:missing", "60000x35:tied"],
    "cuda": ["30000x300", "3000000x12", "2000000x200", "700000x70:skewed", "700000x70:missing", "700000x70:tied"],
}
PUBLIC_SETS = ["spambase", "mushroom", "adult", "skin", "california", "satimage", "letter"]
MAX_EXACT_ROWS = 10**6
MAX_EXACT_CELLS = 10**8
OPTION_TABLES = {"cpu": "100000x50", "cuda": "1000000x50"}
CLASS_COUNT, PEER_ROUNDS, MAX_ROUNDS = 100, 10, 300


def time_trees(options: BenchmarkOptions) -> Iterator[Comparison]:
    """Seconds for 100 rounds of gradient boosting at depth 6 and learning rate 0.3, with the test log loss or RMSE in
    brackets. Every feature is searched, and there is no limit on leaves. `exact=True` is timed up to a million rows
    and 100 million cells.
    """
    peers, device = PEERS[options.device], options.device
    groups = {False: "binned trees", True: "exact trees"}
    for name in options.tables or [*TUNED_TABLES[device], *UNTUNED_TABLES[device], *PUBLIC_SETS * bool(options.data)]:
        data = workloads.load(name, device, directory=options.data)
        allows_exact = len(data.x) <= MAX_EXACT_ROWS and data.x.numel() <= MAX_EXACT_CELLS
        exact_options = (False, True) if allows_exact else (False,)
        fits = {exact: partial(fit_gradient_boosting, exact=exact) for exact in exact_options}
        measurements = time_fits(
            fits | peers, data, FitSettings(ROUNDS, DEPTH, LEARNING_RATE, data.classes), reports_loss=True
        )
        ours = {
            f"`{exact=}`": Measurement(measurements[exact].values, measurements[exact].note, groups[exact])
            for exact in exact_options
        }
        yield Comparison(name, ours, {peer: measurements[peer] for peer in peers})


def time_options(options: BenchmarkOptions) -> Iterator[Comparison]:
    """Seconds for 100 trees of depth 6 with `exact=False`. The multiple is a cost: over the same fit without the
    option, or on the squared loss.
    """
    settings = {"depth": DEPTH, "max_leaves": None, "feature_share": 1, "exact": False}

    def create_model(**options: Any) -> GradientBoosting:
        return GradientBoosting(ROUNDS, LEARNING_RATE, **settings | options)

    for name in options.tables or [OPTION_TABLES[options.device]]:
        x, labels, *_ = workloads.load(name, options.device)
        values, validation_count = workloads.load(name, options.device, 0).y, len(x) // 5
        validation, defaults = (x[:validation_count], labels[:validation_count]), GradientBoosting()
        limited = create_model(depth=defaults.depth, max_leaves=defaults.max_leaves)
        adaboost = AdaBoostRegressor(ROUNDS, LEARNING_RATE, depth=DEPTH, exact=False)
        losses = {f"{loss} loss": create_model(loss=loss) for loss in ("squared", "absolute", "huber", "quantile")}
        regressions = {
            case: partial(model.fit, x, values) for case, model in (losses | {"AdaBoost.R2": adaboost}).items()
        }
        classifications = {
            "baseline": partial(create_model().fit, x, labels),
            "default `depth` and `max_leaves`": partial(limited.fit, x, labels),
            "70% of rows, 30% of features": partial(create_model(row_share=0.7, feature_share=0.3).fit, x, labels),
            "validation on a fifth as many rows": partial(create_model().fit, x, labels, validation=validation),
        }
        for fits in regressions, classifications:
            for fit in fits.values():
                fit()
            (baseline, baseline_times), *cases = timing.time_interleaved(fits).items()
            for case, times in cases:
                ours = {"time": Measurement(times, group="tree options")}
                yield Comparison(f"{name}: {case}", ours, {baseline: Measurement(baseline_times)}, is_cost=True)


def time_many_classes(options: BenchmarkOptions) -> Iterator[Comparison]:
    """Seconds to the same test log loss, on 100 classes at depth 6 and learning rate 0.3. A peer fits 10 rounds, and we
    fit the fewest that reach its loss.
    """
    for name in options.tables or ["20000x100:clusters"]:
        data = workloads.load(name, options.device, CLASS_COUNT)
        fit_settings = FitSettings(PEER_ROUNDS, DEPTH, LEARNING_RATE, CLASS_COUNT)
        stages = fit_gradient_boosting(data.x, data.y, fit_settings._replace(rounds=MAX_ROUNDS), exact=False).staged(
            data.test_x
        )
        losses = torch.tensor([data.compute_loss(scores) for scores in stages])
        for peer, fit in PEERS[options.device].items():
            baseline = time_fits({peer: fit}, data, fit_settings, reports_loss=True)[peer]
            reaches_loss = losses <= float(baseline.note)
            round_count = 1 + int(reaches_loss.int().argmax() if reaches_loss.any() else losses.argmin())
            fits = {"ours": partial(fit_gradient_boosting, exact=False)}
            measurement = time_fits(fits, data, fit_settings._replace(rounds=round_count), reports_loss=True)["ours"]
            group = "many classes" if reaches_loss.any() else None
            ours = Measurement(measurement.values, f"{measurement.note} in {round_count} rounds", group)
            yield Comparison(name, {"`exact=False`": ours}, {peer: baseline})
