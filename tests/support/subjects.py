"""One of everything that users can store, part-way through its work."""

import numpy as np

import kalmite as km

MODEL = km.Model.constant_velocity(q=0.5, r=[[2, 1], [1, 3]], axes=2, dt=0.5, P0=10.0)
PUSHED = km.Model.continuous([[0, 1], [-1, -0.2]], np.eye(2), [0, 1], [1, 0], B=[0, 1], P0=1e12)
READINGS = [[1.0, 2.0], [None, 2.5], [2.0, 90.0], [2.5, 3.5]]


def sense(x):
    return np.sin(x[:2]) + x[2:]


CURVED = km.NonlinearModel(MODEL.F, sense, 0.1, [1, 2], np.zeros(4), 1.0, reading_angles=[1])


def _stepped(kf, readings=READINGS, **arguments):
    for z in readings:
        kf.step(z, **arguments)
    return kf


def _bank():
    bank = km.Bank(MODEL)
    bank.add(np.arange(12.0).reshape(3, 4), P0=[1, 1e14, np.inf])
    bank.remove(bank.add(np.ones((1, 4))))
    bank.step(READINGS[:3])
    return bank


def _in_a_run(kf, steps, **arguments):
    """A filter whose gate has rejected two measurements, and the arguments of a third like them."""
    _stepped(kf, [np.zeros(np.shape(steps))] * 3, **arguments)
    return _stepped(kf, [steps] * 2, **arguments), {"z": steps, **arguments}


def in_runs():
    """Like `subjects`, for each way in which a gate knows a sensor."""
    walk = km.Model.random_walk(q=1.0, r=1.0, axes=2, P0=1.0)
    curved = km.NonlinearModel(np.eye(2), np.positive, 1.0, 1.0, np.zeros(2), 1.0)
    linear, extended = km.KalmanFilter, km.ExtendedKalmanFilter
    return {
        "whole": _in_a_run(linear(walk, gate=0.999), [100.0, 0.0]),
        "with a gap": _in_a_run(linear(walk, gate=0.999), [100.0, np.nan]),
        "another H": _in_a_run(linear(walk, gate=0.999), 200.0, H=[2.0, -0.0], R=1.0),
        "the model's h": _in_a_run(extended(curved, gate=0.999), [100.0, 0.0]),
        "another h": _in_a_run(extended(curved, gate=0.999), [-100.0, 0.0], h=np.negative),
    }


def results():
    """Results that work some of their arrays out when they are first read."""
    z = np.array([[1.0, 2.0], [np.nan, 2.5], [90.0, 2.0], [2.5, 3.5], [3.0, 3.0]])
    return {
        "extended": km.filter(CURVED, z),
        "extended, smoothed": km.smooth(CURVED, z),
        "extended, gated": km.filter(CURVED, z, gate=0.999),
        "extended, gated and smoothed": km.smooth(CURVED, z, gate=0.999),
        "forecast of many": km.filter(MODEL, [z, z + 1]).forecast(2),
    }


def subjects():
    """By name: a fresh object, and the arguments of a valid step."""
    pair, one, floats = {"z": [3.0, 4.0]}, {"z": 3.0}, [1.0, None, 2.5]
    heavy = km.KalmanFilter(MODEL.replace(R=[2, 3]), noise=km.StudentT(3))
    learning = km.KalmanFilter(MODEL.replace(R=1), noise=km.StudentT(1, log_scale=3))
    return {
        "plain": (_stepped(km.KalmanFilter(MODEL)), pair),
        "careful": (_stepped(km.KalmanFilter(PUSHED), u=1), pair | {"u": 2.0}),
        "diffuse": (_stepped(km.KalmanFilter(MODEL.replace(P0=None)), READINGS[:1]), pair),
        "gated": (_stepped(km.KalmanFilter(MODEL, gate=0.99), READINGS[:3]), pair),
        "heavy-tailed": (_stepped(heavy), pair),
        "learning its scale": (_stepped(learning), pair),
        "extended": (_stepped(km.ExtendedKalmanFilter(CURVED, gate=0.999)), pair),
        "unscented": (_stepped(km.UnscentedKalmanFilter(CURVED)), pair),
        "bank": (_bank(), {"z": READINGS[1:]}),
        "scalar": (_stepped(km.ScalarKalmanFilter(0.5, 2.0), floats), one),
        "exponential": (_stepped(km.ExponentialFilter(0.3), floats), one),
        "alpha-beta": (_stepped(km.AlphaBetaFilter(0.5, 0.1), floats), one),
        "alpha-beta-gamma": (_stepped(km.AlphaBetaGammaFilter(0.5, 0.2, 0.05), floats), one),
        "steady": (_stepped(km.SteadyStateFilter(MODEL)), pair),
    }
