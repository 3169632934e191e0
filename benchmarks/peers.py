"""Boosted trees in each library, behind one interface. The constructor fits, and a call returns scores.

The peers fit logistic-loss or regression trees on binned features, which is what a user would pick instead. They get
the same threads, depth and learning rate, and no subsampling or logging.
"""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

import torchboost
from torchboost import explain


class FitSettings(NamedTuple):
    rounds: int
    depth: int = 1
    learning_rate: float = 1.0
    classes: int = 2  # with labels from 0; or 0 to regress
    loss: str = "squared"  # for regression: or "absolute"

    def select_objective(self, binary: str, multiclass: str, squared: str, absolute: str) -> str:
        return (
            binary
            if self.classes == 2
            else multiclass
            if self.classes
            else squared
            if self.loss == "squared"
            else absolute
        )


class TorchBoost:
    def __init__(self, model_class: Any, x: Tensor, y: Tensor, fit_settings: FitSettings, **settings: Any) -> None:
        self.model = model_class(
            fit_settings.rounds, fit_settings.learning_rate, depth=fit_settings.depth, max_leaves=None, **settings
        ).fit(x, y)
        self.staged, self.save, self.load = self.model.staged, self.model.save, torchboost.load

    def __call__(self, x: Tensor) -> Any:
        return self.model(x)

    def shap(self, x: Tensor) -> Any:
        return explain.shap_values(self.model, x)


class XGBoost:
    def __init__(self, x: Tensor, y: Tensor, fit_settings: FitSettings) -> None:
        import xgboost

        threads, self.library = torch.get_num_threads(), xgboost
        settings = {
            "max_depth": fit_settings.depth,
            "eta": fit_settings.learning_rate,
            "device": x.device.type,
            "nthread": threads,
        }
        select_objective = fit_settings.select_objective(
            "binary:logistic", "multi:softprob", "reg:squarederror", "reg:absoluteerror"
        )
        settings |= {"objective": select_objective} | (
            {"num_class": fit_settings.classes} if fit_settings.classes > 2 else {}
        )
        table = xgboost.QuantileDMatrix(as_array(x), as_array(y.float()), nthread=threads)
        self.model = xgboost.train(settings, table, fit_settings.rounds)

    def __call__(self, x: Tensor, rounds: tuple[int, int] = (0, 0)) -> Any:
        return self.model.inplace_predict(as_array(x), predict_type="margin", iteration_range=rounds)

    def staged(self, x: Tensor) -> Iterator[Any]:
        return accumulate(self(x, (m, m + 1)) for m in range(self.model.num_boosted_rounds()))

    def shap(self, x: Tensor) -> Any:
        return self.model.predict(self.library.DMatrix(as_array(x)), pred_contribs=True)

    def save(self, path: str) -> None:
        self.model.save_model(f"{path}.ubj")

    def load(self, path: str) -> Any:
        return self.library.Booster(model_file=f"{path}.ubj")


class LightGBM:
    def __init__(self, x: Tensor, y: Tensor, fit_settings: FitSettings) -> None:
        import lightgbm

        settings = {
            "max_depth": fit_settings.depth,
            "num_leaves": 2**fit_settings.depth,
            "learning_rate": fit_settings.learning_rate,
        }
        settings |= {"objective": fit_settings.select_objective("binary", "multiclass", "l2", "l1"), "verbose": -1}
        settings |= {
            "num_threads": torch.get_num_threads(),
            "num_class": fit_settings.classes if fit_settings.classes > 2 else 1,
        }
        table, self.library = lightgbm.Dataset(x.numpy(), y.numpy()), lightgbm
        self.model = lightgbm.train(settings, table, fit_settings.rounds, keep_training_booster=True)
        self.save = self.model.save_model

    def __call__(self, x: Tensor, **rounds: int) -> Any:
        return self.model.predict(x.numpy(), raw_score=True, **rounds)

    def staged(self, x: Tensor) -> Iterator[Any]:
        return accumulate(self(x, start_iteration=m, num_iteration=1) for m in range(self.model.current_iteration()))

    def shap(self, x: Tensor) -> Any:
        return self.model.predict(x.numpy(), pred_contrib=True)

    def load(self, path: str) -> Any:
        return self.library.Booster(model_file=path)


class CatBoost:
    def __init__(self, x: Tensor, y: Tensor, fit_settings: FitSettings) -> None:
        import catboost

        settings = {
            "iterations": fit_settings.rounds,
            "depth": fit_settings.depth,
            "learning_rate": fit_settings.learning_rate,
        }
        settings |= {"loss_function": fit_settings.select_objective("Logloss", "MultiClass", "RMSE", "MAE")}
        settings |= {"thread_count": torch.get_num_threads(), "bootstrap_type": "No", "leaf_estimation_iterations": 1}
        quiet, self.library = {"verbose": 0, "allow_writing_files": False}, catboost
        self.model = catboost.CatBoost(settings | quiet).fit(x.numpy(), y.numpy())
        self.save = self.model.save_model

    def __call__(self, x: Tensor) -> Any:
        return self.model.predict(x.numpy(), prediction_type="RawFormulaVal")

    def staged(self, x: Tensor) -> Iterator[Any]:
        return self.model.staged_predict(x.numpy(), prediction_type="RawFormulaVal")

    def shap(self, x: Tensor) -> Any:
        return self.model.get_feature_importance(self.library.Pool(x.numpy()), type="ShapValues")

    def load(self, path: str) -> Any:
        return self.library.CatBoost().load_model(path)


def as_array(tensor: Tensor) -> Any:
    """The same memory as a NumPy or CuPy array."""
    if tensor.is_cuda:
        import cupy

        return cupy.asarray(tensor)
    return tensor.numpy()


PEERS = {"cpu": {"xgboost": XGBoost, "lightgbm": LightGBM, "catboost": CatBoost}, "cuda": {"xgboost": XGBoost}}
