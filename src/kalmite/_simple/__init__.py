"""The simple forms: filters that are a few lines of arithmetic."""

from kalmite._simple.scalar import ExponentialFilter, ScalarKalmanFilter
from kalmite._simple.steady import SteadyStateFilter
from kalmite._simple.trackers import AlphaBetaFilter, AlphaBetaGammaFilter

__all__ = [
    "AlphaBetaFilter",
    "AlphaBetaGammaFilter",
    "ExponentialFilter",
    "ScalarKalmanFilter",
    "SteadyStateFilter",
]
