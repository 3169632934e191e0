"""Maps the parameter names of scikit-learn, XGBoost, LightGBM and CatBoost to torchboost's, for error messages.

These names are not accepted as aliases, because the meaning of a parameter differs slightly between libraries.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from inspect import signature
from typing import Any

PEER_NAMES_BY_PARAMETER = {
    "rounds": (
        "n_estimators",
        "max_iter",
        "num_boost_round",
        "num_round",
        "num_rounds",
        "num_iterations",
        "num_trees",
        "iterations",
    ),
    "learning_rate": ("eta", "shrinkage_rate"),
    "depth": ("max_depth",),
    "max_leaves": ("num_leaves", "max_leaf_nodes"),
    "min_leaf_rows": ("min_samples_leaf", "min_child_samples", "min_data_in_leaf", "min_child_weight"),
    "row_share": ("subsample", "bagging_fraction"),
    "feature_share": (
        "max_features",
        "colsample_bytree",
        "colsample_bylevel",
        "colsample_bynode",
        "feature_fraction",
        "feature_fraction_bynode",
        "rsm",
    ),
    "l2": ("reg_lambda", "lambda", "lambda_l2", "l2_leaf_reg", "l2_regularization"),
    "loss": ("objective", "loss_function"),
    "quantile": ("alpha", "quantile_alpha"),
    "seed": ("random_state", "random_seed"),
    "exact": ("tree_method",),
    "learner": ("estimator", "base_estimator"),
    "patience": ("early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change", "od_wait"),
    "monitor": ("eval_metric", "metric", "scoring"),
    "class_weight": ("scale_pos_weight", "is_unbalance", "class_weights", "auto_class_weights"),
    # The remaining ones are parameters of `fit`.
    "x": ("X",),
    "validation": (
        "eval_set",
        "evals",
        "valid_sets",
        "X_val",
        "y_val",
        "sample_weight_val",
        "eval_sample_weight",
        "sample_weight_eval_set",
        "validation_fraction",
    ),
    "categorical": ("cat_features", "categorical_feature", "categorical_features", "enable_categorical"),
    "resume": ("warm_start", "init_model", "xgb_model"),
}
# From another library's parameter name to the closest torchboost parameter.
PEER_NAMES = {peer: name for name, peers in PEER_NAMES_BY_PARAMETER.items() for peer in peers}


def reject_keywords(model_class: Any, method_name: str, keywords: Iterable[str]) -> None:
    """Raise a TypeError for the first of a method's unexpected `keywords`, with the equivalent parameter if any.

    The class attribute `_peer_names` of `model_class` has the translations.
    """
    for keyword in keywords:
        class_name = model_class.__name__
        callee = class_name if method_name == "__init__" else f"{class_name}.{method_name}"
        name = model_class._peer_names.get(keyword)
        if name is None:
            advice = ""
        elif name in signature(model_class).parameters:
            advice = f"; use {class_name}({name}=...)"
        elif name in signature(model_class.fit).parameters:
            advice = f"; use fit({name}=...)"
        else:
            advice = f"; the equivalent is {name}, which {class_name} does not support"
        raise TypeError(f"{callee}() got an unexpected keyword argument {keyword!r}{advice}.")


def translate_peer_names[Method: Callable[..., Any]](method: Method) -> Method:
    """Decorate a model's method so that the TypeError for a peer's name gives the equivalent parameter."""
    parameters = signature(method).parameters

    @wraps(method)
    def call_method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        peer_keywords = [name for name in keywords if name not in parameters and name in self._peer_names]
        reject_keywords(type(self), method.__name__, peer_keywords)
        return method(self, *arguments, **keywords)

    return call_method  # type: ignore[return-value]


def hide_variadic_keywords[Method: Callable[..., Any]](method: Method) -> Method:
    """Remove the final `**` parameter from the signature that a method reports.

    This is for a method that passes those keywords to `reject_keywords`. Unlike `translate_peer_names`, it adds no
    stack frame.
    """
    full_signature = signature(method)
    *parameters, _ = full_signature.parameters.values()
    method.__signature__ = full_signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return method
