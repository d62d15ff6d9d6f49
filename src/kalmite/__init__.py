"""Kalman filters for Python hot loops and for firmware."""

from importlib import import_module
from typing import Any

from kalmite._model import Model
from kalmite._online.linear import KalmanFilter

__version__ = "0.1.0"

# These are imported on first use, so that a program pays only for the parts that it calls.
_LATER = {
    "Bank": "_bank.bank",
    "export_c": "_export.header",
    "get_include": "_export",
    "ExtendedKalmanFilter": "_nonlinear.filters",
    "UnscentedKalmanFilter": "_nonlinear.filters",
    "NonlinearModel": "_nonlinear.model",
    "Gate": "_engine.robust",
    "StudentT": "_engine.robust",
    "filter": "_series.calls",
    "log_likelihood": "_series.calls",
    "smooth": "_series.calls",
    "Fit": "_series.fit",
    "fit": "_series.fit",
    "Result": "_series.result",
    "AlphaBetaFilter": "_simple.forms",
    "AlphaBetaGammaFilter": "_simple.forms",
    "ExponentialFilter": "_simple.forms",
    "ScalarKalmanFilter": "_simple.forms",
    "SteadyStateFilter": "_simple.forms",
    "Simplified": "_simplify",
    "simplify": "_simplify",
    "SteadyState": "_steady",
}

__all__ = ["KalmanFilter", "Model", *_LATER]


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module 'kalmite' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"kalmite.{_LATER[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
