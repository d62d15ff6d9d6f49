"""Compiled models beside FilterPy, which gets the same functions and hand-written Jacobians."""

import harness  # first: it sets up NumPy's BLAS

# isort: split
import math
from functools import partial

import filterpy.kalman
import numpy as np
import robots

import kalmite as km

STEPS = 200


def drive_jacobian(x, speed, turn, dt):
    start, end = x[2], x[2] + turn * dt
    if abs(turn) > 1e-6:
        east = speed / turn * (math.sin(end) - math.sin(start))
        north = speed / turn * (math.cos(start) - math.cos(end))
    else:
        east, north = speed * dt * math.cos(start), speed * dt * math.sin(start)
    return np.array([[1, 0, -north], [0, 1, east], [0, 0, 1]])


def sight_jacobian(x, beacon):
    east, north = beacon - x[:2]
    square = east * east + north * north
    r = math.sqrt(square)
    return np.array([[-east / r, -north / r, 0], [north / square, -east / square, -1]])


SLOPES = np.diff(robots.VOLTS) / np.diff(robots.CHARGES)


def discharge_jacobian(x, amps, dt):
    return np.array([[1, 0], [0, math.exp(-dt / 30)]])


def terminal_jacobian(x, amps, kelvin=298.0):
    ohms = (0.04 * x[0] - 0.03) * math.exp(1500 / kelvin - 5)
    return np.array([[SLOPES[int(x[0] * len(SLOPES))] - ohms * amps, -1]])


def residual(angles, a, b):
    difference = a - b
    for i in angles:
        difference[i] = robots.wrapped(difference[i])
    return difference


def filterpy_extended(name, rows, F, H):
    model, _, for_f, for_h = robots.ROBOTS[name]
    rows = [(z, for_f(k), tuple(for_h(k).values())) for k, (z, _) in enumerate(rows)]
    short_way = partial(residual, model.reading_angles)

    class Bent(filterpy.kalman.ExtendedKalmanFilter):
        def predict_x(self, u=0):  # the hook that its docs give for a nonlinear f
            self.x, self.F = np.asarray(model.f(self.x, **u)), F(self.x, **u)

    def job():
        kf = Bent(len(model.x0), len(rows[0][0]))
        kf.x, kf.P, kf.Q, kf.R = model.x0, model.P0, model.Q, np.atleast_2d(model.R)
        for z, u, inputs in rows:
            kf.predict(u)
            kf.update(z, H, model.h, args=inputs, hx_args=inputs, residual=short_way)
        return kf.x

    return job


def filterpy_unscented(name, rows):
    """The angles stay clear of pi on this journey, so it need not wrap them."""
    model = robots.ROBOTS[name][0]
    points = filterpy.kalman.MerweScaledSigmaPoints(len(model.x0), alpha=1.0, beta=2.0, kappa=0.0)

    def job():
        kf = filterpy.kalman.UnscentedKalmanFilter(
            len(model.x0), len(model.R), 0.1, model.h, lambda x, dt: model.f(x.copy(), dt), points
        )
        kf.x, kf.P, kf.Q, kf.R = model.x0, model.P0, model.Q, model.R
        for z, _ in rows:
            kf.predict()
            kf.update(z)
        return kf.x

    return job


def ours(kind, model, rows):
    def job():
        kf = kind(model)
        for z, inputs in rows:
            x = kf.step(z, **inputs)
        return x

    return job


def steps():
    extended, unscented = km.ExtendedKalmanFilter, km.UnscentedKalmanFilter
    for name, kind, peer in [
        ("drive", extended, partial(filterpy_extended, F=drive_jacobian, H=sight_jacobian)),
        (
            "battery",
            extended,
            partial(filterpy_extended, F=discharge_jacobian, H=terminal_jacobian),
        ),
        ("turn", unscented, filterpy_unscented),
    ]:
        model, shapes, *_ = robots.ROBOTS[name]
        rows = robots.journey(name, STEPS if kind is extended else 30)
        jobs = {
            "compiled": ours(kind, model.compile(**shapes), rows),
            "uncompiled": ours(kind, model, rows),
            "FilterPy": peer(name, rows),
        }
        for job in jobs.values():
            np.testing.assert_allclose(job(), jobs["compiled"](), rtol=1e-6, atol=1e-6)
        *times, compiling = harness.seconds(jobs | {"": partial(model.compile, **shapes)}).values()
        label = f"{name} {len(model.x0)},{len(rows[0][0])}, {'EKF' if kind is extended else 'UKF'}"
        yield label, *(1e6 * it / len(rows) for it in times), times[2] / times[0], 1e3 * compiling


if __name__ == "__main__":
    heads = ["Model", "compiled", "uncompiled", "FilterPy", "times FilterPy", "ms to compile"]
    harness.table("A step from a Python loop, µs", heads, steps())
