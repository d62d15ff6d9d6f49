"""Kalman filters for Python hot loops and for firmware."""

# A lazy import runs on first use, so a program pays only for the parts that it calls.
from kalmite._model import Model
from kalmite._online.linear import KalmanFilter
lazy from kalmite._bank.bank import Bank
lazy from kalmite._engine.robust import Gate, StudentT
lazy from kalmite._export import get_include
lazy from kalmite._export.header import export_c
lazy from kalmite._nonlinear.filters import ExtendedKalmanFilter, UnscentedKalmanFilter
lazy from kalmite._nonlinear.model import NonlinearModel
lazy from kalmite._series.calls import filter, log_likelihood, smooth
lazy from kalmite._series.fit import Fit, fit
lazy from kalmite._series.result import Result
lazy from kalmite._simple.forms import (
    AlphaBetaFilter,
    AlphaBetaGammaFilter,
    ExponentialFilter,
    ScalarKalmanFilter,
    SteadyStateFilter,
)
lazy from kalmite._simplify import Simplified, simplify
lazy from kalmite._steady import SteadyState

__version__ = "0.1.0"

__all__ = [
    "AlphaBetaFilter",
    "AlphaBetaGammaFilter",
    "Bank",
    "ExponentialFilter",
    "ExtendedKalmanFilter",
    "Fit",
    "Gate",
    "KalmanFilter",
    "Model",
    "NonlinearModel",
    "Result",
    "ScalarKalmanFilter",
    "Simplified",
    "SteadyState",
    "SteadyStateFilter",
    "StudentT",
    "UnscentedKalmanFilter",
    "export_c",
    "filter",
    "fit",
    "get_include",
    "log_likelihood",
    "simplify",
    "smooth",
]
