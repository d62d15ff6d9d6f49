"""A compiled function and its Jacobian, through the public calls."""

import numpy as np

import kalmite as km


def compiled(h, x, **shapes):
    """A model with this h, whose P is too small for any guard to be within reach."""
    model = km.NonlinearModel(np.eye(len(x)), h, Q=0, R=1, x0=x, P0=1e-24)
    return model.compile(**shapes)


def jacobian(model, x, **inputs):
    """H at x, from K = P H' / S."""
    kf = km.ExtendedKalmanFilter(model, x0=x)
    kf.update(model.h(x, **inputs), **inputs)
    return (kf.K @ kf.S).T / 1e-24
