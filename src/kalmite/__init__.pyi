from kalmite._bank.bank import Bank
from kalmite._engine.robust import Gate, StudentT
from kalmite._export import get_include
from kalmite._export.header import export_c
from kalmite._model import Model
from kalmite._nonlinear.filters import ExtendedKalmanFilter, UnscentedKalmanFilter
from kalmite._nonlinear.model import NonlinearModel
from kalmite._online.linear import KalmanFilter
from kalmite._series.calls import filter, log_likelihood, smooth
from kalmite._series.fit import Fit, fit
from kalmite._series.result import Result
from kalmite._simple.forms import (
    AlphaBetaFilter,
    AlphaBetaGammaFilter,
    ExponentialFilter,
    ScalarKalmanFilter,
    SteadyStateFilter,
)
from kalmite._simplify import Simplified, simplify
from kalmite._steady import SteadyState

__version__: str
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
