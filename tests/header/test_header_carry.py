"""In float, changes under the last digit of x add up, on every path and in every build."""

import numpy as np
import pytest
from c_driver import answers, rounded, steps

import kalmite as km

PRESSURE = 101325.0  # floats here lie 0.0078 apart
ROWS = 4000
# A barometer, a state that a second sensor reads, and the barometer's rate.
SLOW = km.Model(
    [[1, 0, 0.01], [0, 1, 0], [0, 0, 1]], np.eye(2, 3), [1e-6, 1, 1e-12], 1.0,
    x0=[PRESSURE, 0, 0], P0=[1e-3, 1, 1e-9],
)  # fmt: skip
TWINS = km.Model(np.eye(3), np.eye(2, 3), 1e-6, 1.0, x0=[PRESSURE, 0, PRESSURE], P0=1e-3)
MODELS = {
    "plain": SLOW,
    "factored": SLOW.replace(R=[1, 0]),
    "correlated": SLOW.replace(R=[[1, 0.5], [0.5, 1]]),
    "leaking": SLOW.replace(F=SLOW.F - np.diag([2**-22, 0, 0])),
    "leaking, factored": SLOW.replace(F=SLOW.F - np.diag([2**-22, 0, 0]), R=[1, 0]),
    "taking turns": TWINS.replace(F=np.eye(3)[[2, 1, 0]]),
    "mixing": TWINS.replace(F=[[0.75, 0, 0.25], [0, 1, 0], [0.25, 0, 0.75]]),
}
builds = pytest.mark.parametrize("build", ["optimised", "sanitised", "fast-math", "clang"])


def assert_last_digit(got, model, z):
    assert not got.status.any()
    want = km.filter(rounded(model, "float"), z).x[-1]
    assert np.abs(got.x[-1] - want).max() < 0.01


@builds
@pytest.mark.parametrize("name", MODELS)
def test_small_corrections(name, build):
    model, z = MODELS[name], [PRESSURE + 2, 1]
    got = answers(model, [("step", {"z": z, "repeat": ROWS})], "float", build)
    assert got.factored[-1] == ("factored" in name)
    assert_last_digit(got, model, [z] * ROWS)


def test_small_corrections_in_vectors():
    model = km.Model.random_walk(1e-6, 1, axes=4, x0=[PRESSURE] * 4, P0=1e-3)
    model, z = model.replace(H=np.eye(2, 4), R=1), [PRESSURE + 2, PRESSURE - 1]
    got = answers(model, [("step", {"z": z, "repeat": ROWS})], "float")
    assert_last_digit(got, model, [z] * ROWS)


@builds
@pytest.mark.parametrize("verb", ["update", "one", "gated"])
def test_small_corrections_in_separate_calls(verb, build):
    z = [PRESSURE + 2, np.nan]
    calls = [("predict", {}), (verb, {"z": z})] * 1000
    assert_last_digit(answers(SLOW, calls, "float", build), SLOW, [z] * 1000)


def test_small_corrections_in_the_extended_filter():
    """The extended predict takes f(x) as it is, and must not lose what x carries."""
    model, z = SLOW.replace(F=np.eye(3)), [PRESSURE + 1, np.nan]
    calls = [("predict_extended", {"F": SLOW.F * 1.0001}), ("update", {"z": z})] * 4
    got = answers(model, calls, "float")
    assert (got.x[::2, 0] == PRESSURE).all()
    assert got.x[-1, 0] > PRESSURE  # though each correction is only 0.001


@builds
def test_a_slow_target_moves_while_another_sensor_is_read(build):
    model, z = SLOW.replace(x0=[PRESSURE, 0, 0.125]), [np.nan, 1]
    got = answers(model, [("step", {"z": z, "repeat": ROWS})], "float", build)
    assert_last_digit(got, model, [z] * ROWS)


@builds
@pytest.mark.parametrize("name", ["plain", "factored"])
@pytest.mark.parametrize("written", [0.0, 1e-3, 5.0])
def test_a_write_to_x_drops_the_carry(name, build, written):
    model, x = MODELS[name], np.float32([written, 0, 0])
    before = [*steps([[PRESSURE + 1, 0]] * 2), ("set_x", {"v": x})]
    for call in ("predict", {}), ("update", {"z": [x[0], 0]}):
        got = answers(model, [*before, call], "float", build)
        np.testing.assert_array_equal(got.x[-1], x)
