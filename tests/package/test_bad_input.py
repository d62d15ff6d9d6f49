"""Junk in every argument of every public call: a clear error or a sound result, and no harm."""

import copy
import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from subjects import CURVED, MODEL, PUSHED, READINGS, sense, subjects

import kalmite as km

NAMES = list(subjects())
numbers = st.sampled_from([0, 1, -1, 2, 0.5, 3.0, 1e-320, 1e154, 1e308, np.inf, -np.inf, np.nan])
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)
likely_shapes = st.sampled_from([(1,), (2,), (3,), (4,), (2, 2), (3, 2), (2, 4), (4, 2), (4, 4)])
junk = st.one_of(
    numbers,
    arrays.arrays(float, shapes | likely_shapes, elements=numbers),
    arrays.arrays(st.sampled_from(["i1", "u1", "?", "c16", "U2", "M8[s]", "m8[s]"]), shapes),
    st.recursive(numbers | st.none(), lambda inner: st.lists(inner, max_size=4), max_leaves=8),
    st.sampled_from(
        [None, True, "", "1", b"1", 1j, 2**70, -(2**70), 10**400, {}, {1}, object(), len, pd.NA,
         pd.NaT, np.ma.masked, np.ma.array([1, 2], mask=[0, 1]), pd.Series(["a"]), pd.DataFrame()]
    ),
)  # fmt: skip
more = settings(max_examples=3 * settings().max_examples)


def spoiled(draw, valid, others):
    names = draw(st.lists(st.sampled_from([*valid, *others]), min_size=1, max_size=2))
    return valid | {name: draw(junk, label=name) for name in names}


def attempt(call, arguments):
    """What the call returned, or else the error, which must say something."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fit did not converge")
            # Old NumPy and pandas warn about junk where the new ones raise or compare.
            warnings.filterwarnings("ignore", "Calling (float|int) on a single element Series")
            warnings.filterwarnings("ignore", ".*(empty array is|masked element|elementwise comp)")
            return call(**arguments), None
    except (ValueError, TypeError) as error:
        assert len(str(error)) > 10  # noqa: PT017
        return None, error


def optional(call):
    parameters = inspect.signature(call).parameters.values()
    return [each.name for each in parameters if each.kind is not each.VAR_KEYWORD]


def assert_sound(thing):
    for name in "x", "P":
        value = getattr(thing, name, None)
        assert value is None or not np.isnan(value).any()
    assert np.isfinite(getattr(thing, "x", 0)).all()


@pytest.mark.parametrize("name", NAMES)
@more
@given(st.data())
def test_methods(name, data):
    subject, valid = subjects()[name]
    methods = "step predict update run forecast distance add remove".split()  # noqa: SIM905
    method = getattr(
        subject, data.draw(st.sampled_from([m for m in methods if hasattr(subject, m)]))
    )
    valid |= {"steps": 2, "x0": np.ones((2, 4)), "ids": [1, 2, 3]}
    names = optional(method)
    arguments = spoiled(data.draw, {key: valid[key] for key in names if key in valid}, names)
    before = pickle.dumps(subject)
    result, error = attempt(method, arguments)
    assert_sound(subject)
    assert_sound(result)
    assert error is None or pickle.dumps(subject) == before


@pytest.mark.parametrize("name", NAMES)
@given(st.sampled_from("xPv"), junk)
def test_attributes(name, attribute, value):
    subject, _ = subjects()[name]
    before = pickle.dumps(subject)
    try:
        setattr(subject, attribute, value)
    except ValueError, TypeError, AttributeError:
        assert pickle.dumps(subject) == before
    assert_sound(subject)


SERIES = {"model": MODEL, "z": READINGS}
KINEMATIC = {"q": 1, "r": 1, "axes": 2, "dt": 1, "x0": 0, "P0": 1}
CALLS = [
    (km.Model, {"F": np.eye(2), "H": [1, 0], "Q": 1, "R": 1, "B": None, "x0": 0, "P0": 1}),
    (km.Model.continuous, {"A": np.eye(2), "H": [1, 0], "q": 1, "R": 1, "dt": 1, "B": None}),
    (km.Model.random_walk, KINEMATIC),
    (km.Model.constant_acceleration, KINEMATIC | {"discrete": True}),
    (PUSHED.simulate, {"steps": 3, "u": 1}),
    (km.KalmanFilter, {"model": MODEL, "x0": 0, "P0": 1, "gate": None, "noise": None}),
    (km.Bank, {"model": MODEL, "threads": 1}),
    (km.StudentT, {"dof": 3, "log_scale": 0}),
    (km.NonlinearModel, {"f": np.eye(4), "h": sense, "Q": 1, "R": 1, "x0": [0] * 4, "P0": 1,
                         "F": None, "H": None, "state_angles": [0], "reading_angles": [0]}),
    (km.UnscentedKalmanFilter, {"model": CURVED, "alpha": 1, "beta": 2, "kappa": 0, "gate": 0.9}),
    (km.ScalarKalmanFilter, {"q": 1, "r": 1, "x0": 0, "P0": 1, "f": 1, "h": 1, "b": 1}),
    (km.ExponentialFilter, {"gain": 0.5, "x0": 0, "f": 1, "h": 1, "b": 1}),
    (km.AlphaBetaFilter, {"alpha": 0.5, "beta": 0.1, "dt": 1, "x0": 0, "v0": 0}),
    (km.AlphaBetaGammaFilter.from_noise, {"q": 1, "r": 1, "dt": 1, "discrete": False, "x0": 0}),
    (km.SteadyStateFilter, {"model": MODEL, "x0": 0}),
    (km.export_c, {"model": MODEL, "name": "a", "dtype": "f4", "steady": False, "variable_dt": 0}),
    (km.filter(**SERIES).forecast, {"steps": 2}),
    *((run, SERIES) for run in (km.filter, km.smooth, km.log_likelihood, km.fit)),
    *((run, SERIES | {"z": [READINGS] * 3}) for run in (km.filter, km.smooth)),
    (km.smooth, SERIES | {"gate": 0.99}),
    (km.smooth, {"model": MODEL.replace(R=1), "z": READINGS, "noise": km.StudentT(4)}),
    (km.smooth, SERIES | {"model": CURVED}),
]  # fmt: skip


@pytest.mark.parametrize(("call", "valid"), CALLS, ids=[call.__name__ for call, _ in CALLS])
@more
@given(st.data())
def test_functions_and_constructors(call, valid, data):
    others = optional(call) if "z" in valid or "steps" in valid else []
    result, _ = attempt(call, spoiled(data.draw, valid, sorted(set(others) - {"seed"})))
    if isinstance(result, km.Result):
        assert_sound(result)
        for name in "y", "K", "z_std", "P_prior", "rejected":
            getattr(result, name)
    elif isinstance(result, km.Model):
        for use in km.simplify, km.Model.steady_state, km.export_c:
            attempt(lambda: str(use(result)), {})  # noqa: B023


def places(state, path=()):
    """The path to everything in a nest of dictionaries and lists."""
    items = state.items() if isinstance(state, dict) else ()
    items = enumerate(state) if isinstance(state, list) else items
    for key, value in items:
        yield (*path, key)
        yield from places(value, (*path, key))


@pytest.mark.parametrize("name", [*NAMES, "model"])
@more
@given(st.data())
def test_a_damaged_pickle_is_an_error_or_still_a_filter(name, data):
    subject, valid = (PUSHED, None) if name == "model" else subjects()[name]
    make, arguments, state = subject.__reduce__()
    state = inner = copy.deepcopy(state)
    *path, last = data.draw(st.sampled_from(list(places(state))))
    for key in path:
        inner = inner[key]
    if data.draw(st.booleans()):
        del inner[last]
    else:
        inner[last] = data.draw(junk)
    other = make(*arguments)
    if attempt(lambda: other.__setstate__(state), {})[1] is None and valid:
        for _ in range(3):
            attempt(other.step, valid)
            for attribute in "K", "y", "S", "log_likelihood":
                getattr(other, attribute, None)
        assert_sound(other)
