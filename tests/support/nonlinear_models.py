"""Nonlinear models, and the filters that take them."""

import numpy as np
import pytest

import kalmite as km

EKF, UKF = km.ExtendedKalmanFilter, km.UnscentedKalmanFilter
both = pytest.mark.parametrize("kind", [EKF, UKF])


def disguised(model, way="sigma points", **more):
    """A linear model as a NonlinearModel."""
    F, H = model.F, model.H
    halves = (F, H) if "matrices" in way else (lambda x: F @ x, lambda x: H @ x)
    jacobians = {"F": lambda x: F, "H": lambda x: H} if way == "Jacobians" else {}
    return km.NonlinearModel(*halves, model.Q, model.R, model.x0, model.P0, **jacobians, **more)


def wrap(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def radar_jacobian(x):
    r = np.hypot(x[0], x[1])
    return np.array([[x[0] / r, x[1] / r, 0, 0], [-x[1] / r**2, x[0] / r**2, 0, 0]])


def stepped(kf, readings):
    x, P = zip(*[(kf.step(z), kf.P) for z in readings], strict=True)
    return np.array(x), np.array(P)
