"""What a compiled filter must answer, whether it comes from the header or from an export."""

import numpy as np
import precise
from c_driver import rounded
from problems import CV

import kalmite as km

TOLERANCE = {"float": 2e-4, "double": 1e-10}


def _hard_in_float():
    line, gap = np.array([[1.0], [2.0], [3.0]]), np.full((3000, 1), np.nan)
    yield "P0 1e8", (CV.replace(Q=0, P0=1e8), line)
    yield "P0 1e10, R 1e-8", (CV.replace(Q=0, P0=1e10, R=1e-8), line)
    yield "P0 1e8, R 1e-4", (CV.replace(Q=0, P0=1e8, R=1e-4), np.arange(50.0)[:, None])
    yield "3000 missing", (CV.replace(Q=0), np.vstack([line, gap, line + 3003]))


HARD_IN_FLOAT = dict(_hard_in_float())
LONG_GAPS = [
    (make, q, dt)
    for make in ("constant_velocity", "constant_acceleration")
    for q, dt in [(0, 0.1), (1e-6, 1), (0.01, 0.1), (1, 1)]
]


def long_gap(make, q, dt):
    """A model in float, and series with 3,000 missing measurements before their last ten.

    The target stays within a few hundred deviations of zero, where float can tell them apart.
    The prediction does not: it is off by up to a million when the measurements resume.
    """
    model = rounded(getattr(km.Model, make)(q=q, r=1.0, dt=dt, P0=100.0), "float")
    rng, series = np.random.default_rng(0), []
    for lead in (3, 5, 20, 50):
        z = rng.normal(np.linspace(*rng.uniform(-100, 100, 2), lead + 3010))
        z[lead:-10] = np.nan
        series.append(z.astype(np.float32).astype(float)[:, None])
    return model, series


def assert_four_digits_after_the_gap(x, P, model, z):
    """From the last missing measurement on, but for the one exception that the manual lists."""
    want = km.filter(model, z)
    for row in range(-11, 0):
        true_x, true_P = want.x[row], want.P[row]
        # Here an entry of U falls from about 650 to 0.5, and 650 is only held to 6e-5.
        cancels = row in (-9, -8) and len(true_x) == 3 and model.Q[2, 2] >= 1
        assert precise.digits(x[row], true_P, true_x, true_P) >= 4
        assert precise.digits(true_x, P[row], true_x, true_P) >= (3.5 if cancels else 4)
