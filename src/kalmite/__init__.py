"""Kalman filters for Python hot loops and for firmware."""

from importlib import import_module
from typing import Any

from kalmite._filter import KalmanFilter
from kalmite._model import Model

__version__ = "0.1.0"

__all__ = ["KalmanFilter", "Model"]

# Imported on first use.
_LATER = {
    "_bank": ("Bank",),
    "_export": ("export_c",),
    "_fit": ("Fit", "fit"),
    "_headers": ("get_include",),
    "_nonlinear": ("ExtendedKalmanFilter", "UnscentedKalmanFilter"),
    "_nonlinear_model": ("NonlinearModel",),
    "_result": ("Result",),
    "_series": ("filter", "log_likelihood", "smooth"),
    "_simple": (
        "AlphaBetaFilter",
        "AlphaBetaGammaFilter",
        "ExponentialFilter",
        "ScalarKalmanFilter",
        "SteadyStateFilter",
    ),
    "_simplify": ("simplify",),
    "_student": ("StudentT",),
}


def __getattr__(name: str) -> Any:
    for module, names in _LATER.items():
        if name in names:
            globals()[name] = getattr(import_module(f"kalmite.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'kalmite' has no attribute {name!r}")
