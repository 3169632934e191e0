"""Test error on public data, beside each peer at its own defaults. No setting here was chosen on the test rows."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import public_data, timing
from torchboost import AdaBoost, GradientBoosting

# Chosen on folds of the training rows.
SAMME = {
    "letter": AdaBoost(600, algorithm="discrete", depth=20, min_leaf_rows=3, criterion="entropy"),
    "satimage": AdaBoost(200, algorithm="discrete", depth=8, criterion="entropy"),
}


def create_default_models(is_regression: bool) -> dict[str, Any]:
    import catboost
    import lightgbm
    import xgboost

    class_suffix = "Regressor" if is_regression else "Classifier"
    return {
        "`GradientBoosting`": GradientBoosting(loss="squared" if is_regression else "log"),
        "XGBoost": getattr(xgboost, f"XGB{class_suffix}")(),
        "LightGBM": getattr(lightgbm, f"LGBM{class_suffix}")(verbose=-1),
        "CatBoost": getattr(catboost, f"CatBoost{class_suffix}")(verbose=0, allow_writing_files=False),
    }


def format_test_error(model: Any, data: public_data.TrainTestSplit, is_regression: bool) -> str:
    predicted = model.fit(data.x, data.y).predict(data.test_x).ravel()
    return (
        f"{np.mean((predicted - data.test_y) ** 2) ** 0.5:,.0f}"
        if is_regression
        else f"{np.mean(predicted != data.test_y):.2%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("sets", nargs="*", default=public_data.CLASSIFICATION + public_data.REGRESSION)
    options = parser.parse_args()
    timing.print_header("Set", "Test rows", *create_default_models(False), "SAMME")
    for name in options.sets:
        data, is_regression = public_data.load(options.directory, name), name in public_data.REGRESSION
        cells = [
            format_test_error(model, data, is_regression) for model in create_default_models(is_regression).values()
        ]
        timing.print_row(
            [
                name,
                f"{len(data.test_y):,}",
                *cells,
                format_test_error(SAMME[name], data, False) if name in SAMME else "",
            ]
        )


if __name__ == "__main__":
    main()
