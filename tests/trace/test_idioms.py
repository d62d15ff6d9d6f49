"""What people write in f and h compiles as it is, or is refused with their own line."""

import copy
import functools
import gc
import math
import random
import re
from dataclasses import dataclass, field
from math import atan2, sqrt
from typing import NamedTuple

import numpy as np
import pytest
import robots
import scipy.linalg
import scipy.special
from numpy import zeros
from numpy.linalg import norm
from tracing import compiled, jacobian

X = np.array([0.7, -1.3, 2.1])
A = np.array([[2.0, 0.3, -1], [0.5, 0.1, 4], [-3, 1, 0.2]])
SCRATCH = np.eye(3)
CONFIG = {"gain": 2.0, "shape": [math.sin, np.cos], "table": np.array([1.0, 4, 9])}


class Vector(NamedTuple):
    east: float
    north: float

    def __add__(self, other):
        return Vector(self.east + math.tanh(other.east), self.north + other.north)

    @property
    def length(self):
        return math.hypot(*self)


class Vehicle:
    DRAG = np.array([0.1, 0.2, 0.3])

    def __init__(self):
        self.buffer = np.zeros(3)

    def force(self, x):
        self.buffer[:] = self.DRAG * x * math.exp(x[0])
        return self.buffer

    @staticmethod
    def bend(a):
        return math.atan(a)


class Boat(Vehicle):
    def force(self, x):
        return super().force(x) + self.bend(x[1])

    def __call__(self, x):
        return self.force(x) * float(x[2])


@dataclass(frozen=True, slots=True)
class Camera:
    focus: float = 800.0
    mount: Vehicle = field(default_factory=Boat)

    def see(self, x):
        return self.focus * self.mount.force(x)[:2] / math.sqrt(x[2])


def closure(scale, function=math.cos):
    weights = np.full(3, scale)

    def recursive(x, depth=2):
        return weights * function(x[0]) if depth == 0 else x * recursive(x, depth - 1)

    return recursive


def logged(function):
    @functools.wraps(function)
    def wrapper(*given, **keywords):
        return function(*given, **keywords)

    return wrapper


@logged
def decorated(x, gain=3.0):
    return gain * sqrt(x[0])


def imports_inside(x):
    from math import erf, erfc

    import numpy.linalg

    return erf(x[0]), erfc(x[1]), numpy.linalg.norm(x)


def writes_a_global(x):
    SCRATCH[0, 1] = x[2]
    return SCRATCH @ x


def fills(x):
    M = zeros((3, 3), dtype=x.dtype)
    M[0], M[1:, 1] = x, [x[0] ** 2, 4]
    np.fill_diagonal(M, x[1])
    out = np.empty_like(x, dtype=np.float64)
    np.multiply(M.T @ x, 2, out=out)
    out -= M.sum(axis=1)
    out[out < 0] = 0.5
    out[x > 1] *= x[0]
    return out.astype(float)


def kepler(x):
    anomaly = x[2]
    while (
        abs(step := (anomaly - 0.8 * sin_of(anomaly) - x[2]) / (1 - 0.8 * np.cos(anomaly))) > 1e-13
    ):
        anomaly -= step
    return anomaly


def sin_of(a):
    return math.sin(a)


def branches_in_a_for_loop(x):
    total = 0
    for k in range(6):
        if x[k % 3] > 0.1 * k:
            total += x[k % 3] ** 2
    return total


def checks_its_domain(x):
    assert x.shape == (3,)
    if x[0] <= 0:
        raise ValueError("the range must be positive")
    return math.log(x[0]) if isinstance(x[0], float) and np.isscalar(x[1]) else 0


def runge_kutta(x, dt=0.1, parts=2):
    def rate(s):
        return np.array([s[1], -np.sin(s[0]) - 0.1 * s[1] * abs(s[1]), 0])

    for _ in range(parts):
        k1 = rate(x)
        x = x + dt * rate(x + dt / 2 * k1)
    return x


@dataclass(frozen=True)
class Surface:
    name: str


WET = Surface("wet")
FRICTION = {WET: 0.5}
SETTINGS = frozendict(F=np.eye(3))


class Barge(Boat):
    def force(self, x):
        return super(Barge, self).force(x) + 1  # noqa: UP008


@functools.cache
def transition(dt):
    return np.array([[1, dt], [0, 1]])


def counted(function):
    def wrapper(x):
        wrapper.calls += 1
        return function(x)

    wrapper.calls = 0
    return wrapper


def from_whole_numbers(x):
    gravity = np.array([0, 0, 1]) * 9.81
    gravity += x
    F, G = np.eye(3, dtype=int).astype(float), SETTINGS["F"].copy()
    F[0, 1] = G[1, 2] = x[2]
    return F @ G @ gravity * (1 + (x < 0).astype(int))


def writes_through_views(x):
    g = np.ones(3)
    np.multiply(g, 2, g)
    np.putmask(g, [True, False, False], 7)
    np.array_split(g, 3)[1][0] = x[0]
    np.flip(g)[0] *= x[1]
    return g


IDIOMS = {
    "objects as keys": lambda x: x * FRICTION.get(WET, 1.0),
    "super with arguments": Barge(),
    "a cached helper": lambda x: transition(float(x[2])) @ x[:2],
    "function attributes": counted(np.cos),
    "periodic table": lambda x: np.interp(x * 100, [10, 90, 300], [1, 3, 2], period=360),
    "block_diag": lambda x: scipy.linalg.block_diag([[1, x[0]], [0, 1]], x[1]) @ x,
    "counts": lambda x: x * (sum(v > 0 for v in x) + (x > 0).sum() + 1 * (x[0] > 0) + (x[1] > 0)),
    "nan_to_num": lambda x: np.nan_to_num(np.sqrt(x), nan=2) + np.fmax(np.log(x), -9),
    "method": Camera().see,
    "callable object": Boat(),
    "operators of a class": lambda x: (Vector(x[0], x[1]) + Vector(x[2], 1)).length,
    "closure": closure(2.0),
    "partial": functools.partial(robots.sight, beacon=np.array([3.0, 4.0])),
    "another module": lambda x: robots.rotated(x[0], x[1:]),
    "from math import": lambda x: atan2(x[0], x[1]),
    "containers": lambda x: [CONFIG["gain"] * f(x[0]) for f in CONFIG["shape"]],
    "a matrix's method": A.dot,
    "a ufunc": np.sin,
    "default function": lambda x, f=math.exp, mode="on", extra=None: f(x[0]),
    "column": lambda x: (A @ x.reshape(-1, 1)) * x[:, None],
    "solve": lambda x: np.linalg.solve(A * x + np.diag(x), [1, x[0], 3]),
    "solve, fixed matrix": lambda x: np.linalg.solve(A, np.sin(x)),
    "solve, zero pivot": lambda x: np.linalg.solve([[0, x[0]], [x[1], 1]], x[1:]),
    "inv": lambda x: np.linalg.inv(A + np.outer(x, x))[1],
    "det": lambda x: np.linalg.det(A * x + 1),
    "cholesky": lambda x: np.linalg.cholesky(np.eye(3) + np.outer(x, x))[2],
    "matrix_power": lambda x: np.linalg.matrix_power(A * x, 3)[0],
    "norms": lambda x: [norm([x[0], 2]), norm(x, 1), norm(x, np.inf), *norm(A * x, axis=1)],
    "where": lambda x: np.where((x > 0) & ~(x > 1), np.sqrt(x), x**2),
    "select": lambda x: np.select([x < 0, x < 1], [-x, x**3], 2 * x),
    "clip": lambda x: np.clip(x, -1, [1, 1, 3]) + x.clip(0, None) + np.clip(x[0], min=0.1),
    "interp": lambda x: np.interp(x * x[0], [-0.5, 0, 1, 3], [1, 2, 0, 5], left=7),
    "min and max": lambda x: [max(x), min(x[0], 5), max(v * v for v in x), x.min(), np.max(x)],
    "any and all": lambda x: x * 2 if np.any(x < 0) and (abs(x) < 9).all() else x,
    "argmax": lambda x: x[np.argmax(x)] * np.sort(x),
    "reductions": lambda x: [x.mean(), x.std(), np.var(x), x.prod(), *np.cumsum(x), sum(x)],
    "products": lambda x: [*np.cross(x, A[0] * x), np.inner(x, x), np.trace(np.kron(A, x)[:, :3])],
    "einsum": lambda x: np.einsum("ij,j,i->i", A, x, x),
    "joins": lambda x: np.hstack([np.append(x, 1), np.roll(x, 1), np.block([x[0], x]), *x]),
    "stacks": lambda x: np.vstack([np.c_[x, x * x].T, np.diff(x, prepend=0)]).flatten(),
    "lists": lambda x: np.sin([x[0], 1.0]) * np.asarray([x[1], 2], float) + np.sum(x.tolist()),
    "polynomials": lambda x: [np.poly1d([1, 2, 3])(x[0]), np.polynomial.Polynomial([1, 2])(x[1])],
    "powers": lambda x: [x[0] ** -2, x[0] ** 0.5, 2 ** x[1], pow(x[2], 1.7), math.pow(x[0], x[1])],
    "angles": lambda x: [math.degrees(x[0]), np.deg2rad(x[1]), math.remainder(9 * x[2], math.tau)],
    "remainders": lambda x: [math.fmod(x[1], x[0]), x[1] % -x[0], x[2] + x[1] // 0.3],
    "rounding": lambda x: x + np.round(x * 1.01, 1) + round(x[0] * 1.1) + np.ceil(x) + np.trunc(x),
    "signs": lambda x: np.sign(x) * x**2 + np.copysign(x, x[1]) + np.heaviside(x, 0.5) * x,
    "logarithms": lambda x: [math.log(x[0], 3), np.log2(x[2]), np.logaddexp(x[0], x[1])],
    "sums": lambda x: [math.fsum(v * v for v in x), math.prod(x), math.dist(x, A[0])],
    "tests": lambda x: x * (math.isclose(x[0], 1) or np.allclose(x, 0) or np.isfinite(x).all()),
    "sinc": lambda x: np.sinc(x * [1, 1, 1e-3]),
    "SciPy's ufuncs": lambda x: scipy.special.erf(x) + scipy.special.expit(x),
    "SciPy on constants": lambda x: scipy.linalg.expm(A / 10) @ x + np.linalg.eigvalsh(A) * x,
    "copies": lambda x: copy.deepcopy(x) * np.copy(x) + np.full_like(x, x[0]) + np.full(3, x[1]),
    "comparisons as numbers": lambda x: (x > 0) * x**2 + (x[0] != x[1]) * x,
    **{it.__name__: it for it in (
        decorated, imports_inside, writes_a_global, fills, kepler, branches_in_a_for_loop,
        checks_its_domain, runge_kutta, from_whole_numbers, writes_through_views,
    )},
}  # fmt: skip


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom(name):
    def h(x):
        with np.errstate(invalid="ignore"):
            return np.array(IDIOMS[name](x.copy()), float).ravel()

    model = compiled(IDIOMS[name], X)
    for x in X, X + np.array([0.46, 0.87, -1.33]):
        np.testing.assert_allclose(model.h(x), h(x), rtol=1e-12, atol=1e-14)
        want = np.transpose([(h(x + step) - h(x - step)) / 2e-6 for step in 1e-6 * np.eye(3)])
        np.testing.assert_allclose(jacobian(model, x), want, rtol=1e-6, atol=1e-7)


def test_no_symbol_is_left_in_the_users_objects():
    boat = Boat()
    for h in boat, writes_a_global:
        compiled(h, X)
    assert boat.buffer.dtype == SCRATCH.dtype == float
    assert type(boat) is Boat


def test_globals_are_frozen(monkeypatch):
    model = compiled(lambda x: CONFIG["gain"] * x[0], X)
    monkeypatch.setitem(CONFIG, "gain", 5.0)
    assert model.h(X) == [1.4]


def test_a_raise_in_a_branch_is_raised_by_the_tape():
    with pytest.raises(ValueError, match=r"(?s)the range must be positive.*test_idioms.py"):
        compiled(checks_its_domain, X).h(-X)


def unwinds(x):
    while x[0] > 1:
        x[0] -= 2
    return x[0]


def test_a_loop_that_goes_on_too_long_is_an_error():
    model = compiled(unwinds, X)
    assert model.h([6.5, 0, 0]) == [0.5]
    with pytest.raises(ValueError, match=r"(?s)more than the 3 rounds.*while x\[0\] > 1"):
        model.h([8.5, 0, 0])


def swallows_errors(x):
    try:
        return scipy.special.gamma(x[0])  # here
    except Exception:
        return 0.0


def forks(x):
    for k in range(40):
        if x[0] > np.sin(k * x[1]):  # here
            x[2] += 1
    return x


def varies_in_length(x):
    if x[0] > 0:  # here
        return x
    return x[:2]


def in_float32(x):
    return np.array(x, np.float32)  # here


def counts(x, calls=[]):  # noqa: B006
    calls.append(0)
    return x * len(calls)


def never_ends(x):
    while True:
        x = np.sin(x) + 1


def catches(x):
    try:
        return math.sqrt(x[0])
    except ValueError:
        return 0.0


class Latch:
    is_set = False

    def __call__(self, x):
        self.is_set = self.is_set or x[0] > 80
        return 2 * x if self.is_set else x


def test_a_latch_is_refused():
    with pytest.raises(ValueError, match=r"(?s)remembered from an earlier call.*test_idioms.py"):
        compiled(latch := Latch(), X)
    assert not latch.is_set


def test_hooks_and_containers_of_the_user_are_left_alone():
    events, register, flags = [], {}, np.ones(1, int)

    class Sensor:
        def __init_subclass__(cls, *, name):
            register[name] = cls

        def __del__(self):
            events.append("closed")

    class Radar(Sensor, name="radar"):
        def read(self, x):
            if x[0] ** 2 < -1:
                flags[0] = 0
            return math.sin(x[0])

    radar = Radar()
    compiled(radar.read, X)
    gc.collect()
    assert (events, register, flags[0]) == ([], {"radar": Radar}, 1)


@pytest.mark.parametrize(
    "h",
    [
        lambda x, u: np.nan_to_num(u),
        lambda x, u: np.fmax(u, 0.2) + np.fmin(0.2, u),
        lambda x, u: [np.minimum(1.0, u), np.maximum(u, 1.0), np.sign(u), np.clip(x[0], 0, u)],
        lambda x, u: [min(1.0, u), max(u, 1.0), 5 if math.isnan(u) else u],
    ],
)
def test_an_input_that_is_nan(h):
    np.testing.assert_array_equal(compiled(h, X).h(X, u=np.nan), np.ravel(h(X, np.nan)))


def holds(x, u, last=[0.0]):  # noqa: B006
    last[0] = last[0] if np.isnan(u) else u
    return x + last[0]


REFUSED = [
    (holds, "earlier call"),
    (catches, "try and except"),
    (lambda x, status: x + 1 if status & 4 else x, "each bit of a status"),
    (lambda x, on: x + 1 if on is True else x, "`is`"),
    (lambda x, on=1.0: x + 1 if on is not False else x, "`is`"),
    (lambda x: ((x > 40) + (x > 60)) * x, "sum of booleans"),
    (lambda x: x + random.random() if x[0] > 800 else x, "two answers"),
    (lambda x: scipy.linalg.expm(A * x)[0], "calls expm of scipy"),
    (lambda x: math.gamma(x[0]), "needs a plain float64"),
    (lambda x: np.linalg.eigvalsh(A * x), "on traced values it raised"),
    (lambda x: CONFIG["table"][int(x[0])], "np.interp"),
    (lambda x: {1.0: 2}.get(x[0], 3), "a key"),
    (lambda x: np.arange(x[2]), "cannot be compiled"),
    (lambda x: x[x > 0], "length of its result"),
    (lambda x: x + random.random(), "two answers"),
    (lambda x: x * (1 + (type(x) is np.ndarray)), "its trace gives"),
    (lambda x, gyro: x + gyro[0], "for want of a shape: gyro"),
    (lambda x: np.interp(1, x, x), "Keep the table fixed"),
    (swallows_errors, "calls gamma"),
    (forks, "more than 512 ways"),
    (varies_in_length, "length of its result"),
    (in_float32, "needs a plain float64"),
    (counts, "two answers"),
    (never_ends, "more than 200,000 operations"),
]


@pytest.mark.parametrize(("h", "says"), REFUSED)
def test_refusal(h, says):
    with pytest.raises(ValueError, match=says) as caught:
        compiled(h, X)
    file, line = re.search(r'File "(.*)", line (\d+)', str(caught.value)).groups()
    assert file == __file__
    assert int(line) in {line for *_, line in h.__code__.co_lines()} | {h.__code__.co_firstlineno}
    if h in (swallows_errors, forks, varies_in_length, in_float32):
        assert str(caught.value).endswith("# here")
