"""Bad input to every call of the header: a status that names it, and a filter left as it was."""

import itertools

import numpy as np
import pytest
from c_driver import DTYPES, Status, answers
from problems import random_problem

import kalmite as km

# What each call reads, apart from x and P. The calls for one component use the first row.
READS = {
    "predict": "F Q B u",
    "update": "H R z",
    "step": "F Q B u H R z",
    "one": "H R z",
    "gated": "H R z",
    "one_gated": "H R z",
    "predict_extended": "F Q v",
    "update_extended": "H R z hx",
}
BLAME = dict.fromkeys("FQBHR", Status.BAD_MODEL) | dict.fromkeys(["u", "v", "hx"], Status.BAD_INPUT)
BLAME |= {"z": Status.BAD_READING}

DENSE = random_problem(0, 3, 2, controls=2).model
MODELS = {
    "plain": DENSE,
    "correlated": DENSE.replace(R=[[1, 0.5], [0.5, 1]]),
    "factored": DENSE.replace(R=[1e-9, 1]),
    "sparse": km.Model(np.eye(3), np.eye(2, 3), 1, 1, np.zeros((3, 2)), P0=1),
}
WARM = [("step", {})] * 3


@pytest.fixture(params=list(itertools.product(["sanitised", "optimised"], DTYPES)), ids="-".join)
def target(request):
    return request.param[::-1]


def spoiled(model, verb, name, values):
    """Copies of an input with each entry in turn set to each value, in both triangles."""
    shapes = {"z": 2, "u": 2, "hx": 2, "v": 3, "P": (3, 3)}
    clean = np.zeros(shapes[name]) if name in shapes else getattr(model, name)
    clean = np.eye(3) if name == "P" else clean
    for index, value in itertools.product(np.ndindex(clean.shape), values):
        unread = verb.startswith("one") and any(index[: 1 if name == "H" else 2])
        if not unread:
            array = clean.copy()
            array[index] = array[index[::-1] if name in "PQR" else index] = value
            yield array


@pytest.mark.parametrize("name", MODELS)
def test_an_input_that_is_not_finite(target, name):
    calls, want = [], []
    for verb, inputs in READS.items():
        for key in inputs.split():
            values = [np.inf, -np.inf] if key == "z" else [np.nan, np.inf, -np.inf]
            arrays = list(spoiled(MODELS[name], verb, key, values))
            calls += [(verb, {key: array}) for array in arrays]
            want += [(verb, key, BLAME[key].name)] * len(arrays)
    for warm in ([], WARM):
        got = answers(MODELS[name], warm + calls, *target)
        statuses = (Status(int(status)).name for status in got.status[len(warm) :])
        assert [(*case[:2], status) for case, status in zip(want, statuses, strict=True)] == want
        assert got.unchanged[len(warm) :].all()


@pytest.mark.parametrize("name", MODELS)
def test_a_state_that_is_not_valid(target, name):
    model, calls = MODELS[name], []
    restore = [("set_x", {}), ("set_P", {}), *WARM]
    for verb in READS:
        for x in spoiled(model, "", "v", [np.nan, np.inf]):
            calls += [*restore, ("set_x", {"v": x}), (verb, {})]
        negative = [np.diag(row) for row in 1 - 1.001 * np.eye(3)]
        for P in [*spoiled(model, "", "P", [np.nan, np.inf]), *negative]:
            calls += [*restore, ("set_P", {"P": P}), (verb, {})]
    got = answers(model, calls, *target)
    assert (got.status.reshape(-1, 7) == [0] * 6 + [Status.BAD_STATE]).all()
    assert got.unchanged[6::7].all()


@pytest.mark.parametrize("warm", [[], WARM], ids=["first", "later"])
def test_noise_that_is_no_covariance(target, warm):
    wrong = [{"R": np.diag([1, -1e-3])}, {"R": [[1, 2], [2, 1]]}, {"R": [[0, 1], [1, 1]]}]
    wrong += [{"Q": np.diag([1, 1, -1e-3])}]
    if not warm:  # these take a factorisation or a second look, which only UD steps make
        wrong += [{"Q": 2 - np.eye(3)}, {"Q": np.tri(3)}, {"R": np.tri(2).T}]
    got = answers(DENSE, warm + [("step", each) for each in wrong], *target)
    assert (got.status[len(warm) :] == Status.BAD_MODEL).all()
    assert got.unchanged[len(warm) :].all()


@pytest.mark.parametrize("P0", [2 - np.eye(3), np.tri(3)])
def test_a_first_P_that_is_no_covariance(target, P0):
    got = answers(DENSE, [("set_P", {"P": P0}), ("step", {})], *target)
    assert got.status[-1] == Status.BAD_STATE


@pytest.mark.parametrize("limit", [-1, np.nan])
def test_a_limit_that_is_not_valid(target, limit):
    assert answers(DENSE, [("gated", {"limit": limit})], *target).status[0] == Status.BAD_INPUT


@pytest.mark.parametrize("verb", ["update", "gated"])
def test_a_variance_that_overflows_is_no_outlier(target, verb):
    H = DENSE.H.copy()
    H[0, 0] = float(np.finfo(DTYPES[target[0]]).max) ** 0.8
    assert answers(DENSE, [*WARM, (verb, {"H": H})], *target).status[-1] == Status.OVERFLOW


@pytest.mark.parametrize("name", MODELS)
def test_what_belongs_to_a_missing_component_may_be_nan(target, name):
    model, z = MODELS[name], [np.nan, 1.0]
    H, R = model.H.copy(), model.R.copy()
    H[0] = R[0] = R[:, 0] = np.nan
    for verb in ("step", "gated", "update_extended"):
        got = answers(model, [*WARM, (verb, {"z": z, "H": H, "R": R, "hx": z})], *target)
        want = answers(model, [*WARM, (verb, {"z": z, "hx": 1.0})], *target)
        assert got.status[-1] == Status.OK
        np.testing.assert_allclose(got.x[-1], want.x[-1], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_extreme_numbers_give_a_finite_result_or_change_nothing(target, name):
    model, limits, calls = MODELS[name], np.finfo(DTYPES[target[0]]), []
    values = np.array([limits.max, -limits.max, limits.max**0.5, limits.tiny, 0], float)
    for verb, inputs in READS.items():
        for key in inputs.split():
            for array in spoiled(model, verb, key, values):
                calls += [("set_x", {}), ("set_P", {}), *WARM[:1], *[(verb, {key: array})] * 2]
    got = answers(model, calls, *target)
    assert np.isfinite(got.x).all()
    assert np.isfinite(got.P).all()
    assert (np.diagonal(got.P, axis1=1, axis2=2) >= 0).all()
    assert got.unchanged[got.status != Status.OK].all()
    assert Status.OVERFLOW in got.status
