"""Random expressions have NumPy's values, and the derivatives of high-precision differences."""

import operator

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import seeds
from tracing import compiled, jacobian


def within(function, low, high):
    """A function of any number, which is first bent into the function's domain."""
    return lambda a: function(low + (high - low) * (0.5 + a / (2 + 2 * a * a)))


def positive(function):
    return lambda a, b: function(a, 0.7 + b * b)


# Each in NumPy, and in mpmath.
UNARY = {
    name: (within(getattr(np, name), *domain), within(getattr(mp, exact), *domain))
    for name, exact, domain in [
        *((name, name, (-3, 3)) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]),
        *((name, name, (-3, 3)) for name in ["exp", "expm1", "fabs"]),
        *((name, name, (0, 5)) for name in ["sqrt", "cbrt", "log", "log1p", "log10"]),
        *(("arc" + name, "a" + name, (-1, 1)) for name in ["sin", "cos", "tan", "sinh", "tanh"]),
        ("arccosh", "acosh", (1, 4)),
    ]
} | {
    "negative": (operator.neg, operator.neg),
    "cube": (lambda a: a**3, lambda a: a**3),
    "fraction": (lambda a: a - np.floor(a + 0.123), lambda a: a - mp.floor(a + 0.123)),
    "rint": (lambda a: a + np.rint(a + 0.123), lambda a: a + mp.nint(a + 0.123)),
}
BINARY = {
    **{it.__name__: (it, it) for it in (operator.add, operator.sub, operator.mul)},
    "divide": (positive(operator.truediv),) * 2,
    "modulo": (positive(operator.mod),) * 2,
    "power": (lambda a, b: (1 + a * a) ** (b / (1 + b * b)),) * 2,
    "branch": (lambda a, b: a * b if a > b + 0.123 else a - b,) * 2,
    "maximum": (lambda a, b: np.maximum(a, b + 0.123), lambda a, b: max(a, b + 0.123)),
    "arctan2": (positive(np.arctan2), positive(mp.atan2)),
    "hypot": (positive(np.hypot), positive(mp.hypot)),
}
leaves = st.sampled_from([0, 1, 2, "u", 0.0, 1.0, -1.0, 0.31, -2.3])  # a whole number is a state
expressions = st.recursive(
    leaves,
    lambda inner: (
        st.tuples(st.sampled_from(list(UNARY)), inner)
        | st.tuples(st.sampled_from(list(BINARY)), inner, inner)
    ),
    max_leaves=7,
)


def value(expression, x, u, library):
    match expression:
        case "u":
            return u
        case int(state):
            return x[state]
        case float(constant):
            return constant
        case name, *operands:
            return (UNARY | BINARY)[name][library](*(value(it, x, u, library) for it in operands))


def check(outputs, seed):
    *x, u = np.random.default_rng(seed).uniform(-2, 2, 4).tolist()

    def h(x, u):
        return [value(it, x, u, 0) for it in outputs]

    model = compiled(h, x)
    np.testing.assert_allclose(model.h(x, u=u), h(x, u), rtol=1e-11, atol=1e-13)
    with mp.workdps(60):
        want = mp.jacobian(lambda *x: [mp.mpf(value(it, x, u, 1)) for it in outputs], x)
    np.testing.assert_allclose(
        jacobian(model, x, u=u), np.array(want.tolist(), float), rtol=1e-10, atol=1e-12
    )


@given(st.lists(expressions, min_size=1, max_size=2), seeds)
def test_random_expressions(outputs, seed):
    check(outputs, seed)


@pytest.mark.parametrize("name", UNARY | BINARY)
@pytest.mark.parametrize("seed", range(3))
def test_each_function(name, seed):
    check([(name, 0) if name in UNARY else (name, 0, 1)], seed)
