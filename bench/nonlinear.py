"""The extended and unscented filters beside FilterPy and fast-kalman, with the same callbacks."""

import harness  # first: it sets up NumPy's BLAS

# isort: split
import math

import filterpy.kalman
import kalman
import numpy as np

import kalmite as km

STEPS = 200


def radar(x):
    return np.array([math.hypot(x[0], x[1]), math.atan2(x[1], x[0])])


def radar_jacobian(x):
    east, north = x[0], x[1]
    square = east * east + north * north
    r = math.sqrt(square)
    return np.array([[east / r, north / r, 0.0, 0.0], [-north / square, east / square, 0.0, 0.0]])


def radar_problem(seed=0):
    """A model and its measurements. The bearing stays clear of pi, so no peer has to wrap it."""
    motion = km.Model.constant_velocity(q=0.1, r=0, axes=2, x0=[900, 400, 8, 3], P0=25.0)
    model = km.NonlinearModel(
        motion.F, radar, motion.Q, [25.0, 1e-4], motion.x0, motion.P0, H=radar_jacobian
    )
    return model, observed(model, motion, seed)


def dense_problem(n, m):
    """Functions for both halves, each a little bent."""
    linear = harness.model("dense", n, m)
    F, H = linear.F, linear.H
    model = km.NonlinearModel(
        f=lambda x: F @ (x + 0.01 * np.sin(x)),
        h=lambda x: H @ (x + 0.1 * np.sin(x)),
        Q=linear.Q,
        R=linear.R,
        x0=linear.x0,
        P0=linear.P0,
        F=lambda x: F * (1 + 0.01 * np.cos(x)),
        H=lambda x: H * (1 + 0.1 * np.cos(x)),
    )
    return model, observed(model, linear, 0)


def observed(model, motion, seed):
    rng = np.random.default_rng(seed)
    z = np.array([model.h(x) for x in motion.simulate(STEPS, rng)[0]])
    return list(z + rng.normal(size=z.shape) * np.sqrt(np.diag(model.R)))


def functions(model):
    """f and F as functions, for peers that take no matrix."""
    return (model.f, model.F) if callable(model.f) else (model.f.dot, lambda x: model.f)


def ours(kind, model, z):
    def job():
        kf = kind(model)
        for row in z:
            x = kf.step(row)
        return x

    return job


def filterpy_extended(model, z):
    class Bent(filterpy.kalman.ExtendedKalmanFilter):
        def predict_x(self, u=0):  # the hook that its docs give for a nonlinear f
            self.x, self.F = model.f(self.x), model.F(self.x)

    def job():
        kind = Bent if callable(model.f) else filterpy.kalman.ExtendedKalmanFilter
        kf = kind(len(model.Q), len(model.R))
        kf.x, kf.P, kf.F, kf.Q, kf.R = model.x0, model.P0, model.f, model.Q, model.R
        for row in z:
            kf.predict()
            kf.update(row, model.H, model.h)
        return kf.x

    return job


def filterpy_unscented(model, z):
    n, f = len(model.Q), functions(model)[0]
    points = filterpy.kalman.MerweScaledSigmaPoints(n, alpha=1.0, beta=2.0, kappa=0.0)

    def job():
        kf = filterpy.kalman.UnscentedKalmanFilter(
            n, len(model.R), 1.0, model.h, lambda x, dt: f(x), points
        )
        kf.x, kf.P, kf.Q, kf.R = model.x0, model.P0, model.Q, model.R
        for row in z:
            kf.predict()
            kf.update(row)
        return kf.x

    return job


def fast_kalman(unscented, model, z):
    f, F = functions(model)
    start = [array.ravel().tolist() for array in (model.x0, model.P0, model.Q, model.R)]
    sizes, rows = (len(model.Q), len(model.R)), [row.tolist() for row in z]

    def extended_job():
        kf = kalman.ExtendedKalmanFilter(*sizes, *start)
        for row in rows:
            kf.predict(f, F)
            kf.correct(row, model.h, model.H)
        return kf.x

    def unscented_job():
        kf = kalman.UnscentedKalmanFilter(*sizes, *start, alpha=1.0, beta=2.0, kappa=0.0)
        for row in rows:
            kf.predict(f)
            kf.correct(row, model.h)
        return kf.x

    return unscented_job if unscented else extended_job


def callbacks_alone(unscented, model):
    """The calls that the method needs, and nothing else: no filter can beat this."""
    x = model.x0.copy()
    calls = [model.f, model.h] * (2 * len(x) + 1)
    calls = calls if unscented else [model.f, model.F, model.h, model.H]
    calls = [call for call in calls if callable(call)] * STEPS

    def job():
        for call in calls:
            call(x)

    return job


def problems():
    model, z = radar_problem()
    f, F = functions(model)
    yield "radar 4,2", model, z
    yield "radar, f a function", model.replace(f=f, F=F), z
    for n, m in [(2, 1), (6, 3), (15, 6), (40, 10)]:
        yield f"dense {n},{m}", *dense_problem(n, m)


def microseconds(jobs):
    return {name: 1e6 * time / STEPS for name, time in harness.seconds(jobs, rounds=3).items()}


def beside_peers(unscented):
    kind = km.UnscentedKalmanFilter if unscented else km.ExtendedKalmanFilter
    for name, model, z in problems():
        jobs = {
            "kalmite": ours(kind, model, z),
            "FilterPy": (filterpy_unscented if unscented else filterpy_extended)(model, z),
        }
        if len(model.Q) <= 8:  # its limit
            jobs["fast-kalman"] = fast_kalman(unscented, model, z)
        answer = jobs["kalmite"]()
        for job in jobs.values():
            np.testing.assert_allclose(job(), answer, rtol=1e-6, atol=1e-6)
        times = microseconds(jobs | {"callbacks": callbacks_alone(unscented, model)})
        own, peers = times["kalmite"], [times["FilterPy"], times.get("fast-kalman")]
        yield name, own, times["callbacks"], *peers, *(peer and peer / own for peer in peers)


def other_ways():
    model, z = radar_problem()
    series = np.array(z)
    jobs = {
        "`step`": ours(km.ExtendedKalmanFilter, model, z),
        "`step`, numerical Jacobian": ours(km.ExtendedKalmanFilter, model.replace(H=None), z),
        "`step`, with a gate": ours(lambda m: km.ExtendedKalmanFilter(m, gate=0.999), model, z),
        "`km.log_likelihood`": lambda: km.log_likelihood(model, series),
        "`km.filter`": lambda: km.filter(model, series),
        "`km.smooth`": lambda: km.smooth(model, series),
        "FilterPy's filter": filterpy_extended(model, z),
    }
    return microseconds(jobs).items()


if __name__ == "__main__":
    heads = ["n,m", "kalmite", "its callbacks alone", "FilterPy", "fast-kalman"]
    heads += ["times FilterPy", "times fast-kalman"]
    harness.table("Extended filter, µs a step", heads, beside_peers(unscented=False))
    harness.table("Unscented filter, µs a step", heads, beside_peers(unscented=True))
    harness.table(
        "The extended filter's other ways in, on the radar", ["", "µs a row"], other_ways()
    )
