"""`KalmanFilter` from a Python loop, beside FilterPy, OpenCV and fast-kalman."""

import harness  # first: it sets up NumPy's BLAS

# isort: split
import sys

import cv2
import filterpy.kalman
import kalman
import numpy as np

import kalmite as km

STEPS = 1000
CASES = [
    ("RW", 1, 1), ("CV", 2, 1), ("CA", 3, 1), ("dense", 3, 2), ("CV", 4, 2), ("dense", 4, 1),
    ("dense", 5, 2), ("dense", 6, 3), ("dense", 7, 2), ("CV", 8, 4), ("dense", 8, 4),
    ("CA", 9, 3), ("dense", 9, 5), ("dense", 15, 6), ("dense", 23, 7), ("dense", 40, 10),
    ("dense", 100, 20), ("dense", 256, 32),
]  # fmt: skip
WAYS_CASES = [("CV", 2, 1), ("CV", 4, 2), ("CV", 8, 4), ("CA", 9, 3), ("dense", 15, 6),
              ("dense", 40, 10)]  # fmt: skip


def ours(model, z):
    rows = list(z)

    def job():
        kf = km.KalmanFilter(model)
        for row in rows:
            x = kf.step(row)
        return x

    return job


def with_filterpy(model, z):
    rows = [None if np.isnan(row[0]) else row for row in z]

    def job():
        kf = filterpy.kalman.KalmanFilter(*model.H.T.shape)
        kf.F, kf.H, kf.Q, kf.R, kf.x, kf.P = model.F, model.H, model.Q, model.R, model.x0, model.P0
        for row in rows:
            kf.predict()
            kf.update(row)
            x = kf.x
        return x

    return job


def with_opencv(model, z):
    rows = [None if np.isnan(row[0]) else row[:, None].copy() for row in z]

    def job():
        kf = cv2.KalmanFilter(*model.H.T.shape, 0, cv2.CV_64F)
        kf.transitionMatrix, kf.measurementMatrix = model.F.copy(), model.H.copy()
        kf.processNoiseCov, kf.measurementNoiseCov = model.Q.copy(), model.R.copy()
        kf.statePost, kf.errorCovPost = model.x0[:, None].copy(), model.P0.copy()
        for row in rows:
            x = kf.predict()
            if row is not None:
                x = kf.correct(row)
        return x[:, 0]

    return job


def with_fast_kalman(model, z):
    rows = [None if np.isnan(row[0]) else row.tolist() for row in z]
    settings = {name: getattr(model, name).ravel().tolist() for name in "FHQR"}
    settings |= {"x": model.x0.tolist(), "P": model.P0.ravel().tolist()}

    def job():
        kf = kalman.LinearKalmanFilter(*model.H.T.shape)
        for name, value in settings.items():
            setattr(kf, name, value)
        for row in rows:
            if row is None:
                kf.predict()
            else:
                kf.update(row)  # which predicts first
            x = kf.x
        return x

    return job


def peers(model, z):
    jobs = {"FilterPy": with_filterpy(model, z), "OpenCV": with_opencv(model, z)}
    if len(model.F) <= 8:  # its limit
        jobs["fast-kalman"] = with_fast_kalman(model, z)
    answer = ours(model, z)()
    for job in jobs.values():
        np.testing.assert_allclose(job(), answer, rtol=1e-6, atol=1e-8)
    return jobs


def nanoseconds(jobs, steps=STEPS):
    return {name: 1e9 * time / steps for name, time in harness.seconds(jobs).items()}


def plain_steps():
    for kind, n, m in CASES:
        model = harness.model(kind, n, m)
        z = harness.readings(model, STEPS if n < 100 else 40)
        times = nanoseconds({"kalmite": ours(model, z)} | peers(model, z), len(z))
        own = times.pop("kalmite")
        others = [times.get(name) for name in ("FilterPy", "OpenCV", "fast-kalman")]
        yield f"{kind} {n},{m}", own, *others, min(times.values()) / own


def ways_in(model, z):
    """Each job is the same loop around another statement."""
    rows, timed = list(z), model._timing is not None
    ways = {
        "plain": ("x = kf.step(z)", rows),
        "a float": ("x = kf.step(z)", z[:, 0].tolist() if z.shape[1] == 1 else None),
        "a list": ("x = kf.step(z)", z.tolist()),
        "float32": ("x = kf.step(z)", list(z.astype(np.float32))),
        "predict, update": ("kf.predict(); kf.update(z)", rows),
        "diagonal R=": ("x = kf.step(z, R=r)", rows),
        "dt=": ("x = kf.step(z, dt=dt)", rows if timed else None),
        "F=, Q=, H=, R=": ("x = kf.step(z, F=F, Q=Q, H=H, R=R)", rows),
        "and read x, P": ("kf.step(z); x = kf.x; P = kf.P", rows),
        "and read K, y, S": ("kf.step(z); K = kf.K; y = kf.y; S = kf.S", rows),
    }
    jobs = {}
    for name, (statement, inputs) in ways.items():
        scope = {letter: getattr(model, letter) for letter in "FQHR"}
        scope |= {"r": np.diag(model.R).copy(), "km": km, "model": model, "inputs": inputs}
        scope["steps"] = np.random.default_rng(0).uniform(0.05, 0.15, STEPS).tolist()
        loop = "z, dt in zip(inputs, steps)" if name == "dt=" else "z in inputs"
        exec(f"def job():\n kf = km.KalmanFilter(model)\n for {loop}: {statement}", scope)
        jobs[name] = scope["job"] if inputs else None
    return jobs | {"UD step (R = 0)": ours(model.replace(R=0.0), z)}


def other_ways():
    columns = []
    for case in WAYS_CASES:
        model = harness.model(*case)
        z = harness.readings(model, STEPS)
        ways, others = ways_in(model, z), peers(model, z)
        times = nanoseconds({name: job for name, job in ways.items() if job} | others)
        columns.append([*map(times.get, ways), min(times[name] for name in others)])
    return zip([*ways, "fastest peer, plain"], *columns, strict=True)


if __name__ == "__main__":
    if "ways" not in sys.argv:
        heads = ["n,m", "kalmite", "FilterPy", "OpenCV", "fast-kalman", "times faster"]
        harness.table("`x = kf.step(z)`, ns", heads, plain_steps())
    if "plain" not in sys.argv:
        heads = ["", *(f"{kind} {n},{m}" for kind, n, m in WAYS_CASES)]
        harness.table("The other ways in, ns a step", heads, other_ways())
