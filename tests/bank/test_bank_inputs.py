"""What a bank takes, what it refuses, and that a refusal changes nothing."""

import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from checks import assert_close
from problems import CT, L, W

import kalmite as km

nan, inf = np.nan, np.inf
MODEL = km.Model.continuous(np.eye(3, k=1), np.eye(2, 3), 1.0, 1.0, B=[0, 0, 1], P0=1.0)
Z = np.arange(8.0).reshape(4, 2)
TABLE = pd.DataFrame(Z, columns=["a", "b"])
SKEWED, INDEFINITE = [[1, 0.5], [0, 1]], [[1, 2], [2, 1]]


def mixed_bank():
    """Ids 1, 2, 4 and 5: an unknown track, a vague one and two plain ones."""
    bank = km.Bank(MODEL)
    bank.add(np.ones((5, 3)), [inf, 1e12, 1, 1, 2])
    bank.remove(3)
    return bank


def last(good, bad):
    return [good] * 3 + [bad]


def padded(matrix):
    return np.pad(matrix, (0, 1))


BAD = {
    "x0 must have shape \\(tracks, 3\\), got \\(2, 2\\)": lambda b: b.add(np.eye(2)),
    "x0 must have shape .* got a scalar": lambda b: b.add(None),
    "row 1: x0 must be finite": lambda b: b.add([[0, 0, 0], [0, nan, 0]], inf),
    "x0 must hold real numbers": lambda b: b.add([["a", "b", "c"]]),
    "x0 must be a regular array": lambda b: b.add([[0, 0, 0], [0, 0]]),
    "P0 must have shape \\(2, 3, 3\\)": lambda b: b.add(np.zeros((2, 3)), np.eye(3)),
    "row 1: P0 must be positive": lambda b: b.add(np.zeros((2, 3)), [inf, -1]),
    "row 0: P0 must be finite": lambda b: b.add(np.zeros((2, 3)), [nan, 1]),
    "row 0: P0 must be symmetric": lambda b: b.add(np.zeros((1, 3)), [padded(SKEWED)]),
    "unknown id 3: it was removed": lambda b: b.remove([1, 3]),
    "unknown id 6: it was never added": lambda b: b.update(Z[:2], [1, 6]),
    "unknown id -3": lambda b: b.predict(0, ids=[-3]),
    "unknown id 0": lambda b: b.distance(Z, [0]),
    "repeated id 2": lambda b: b.remove([2, 1, 2]),
    "repeated id 5": lambda b: b.step(Z[:2], 0, ids=[5, 5]),
    "ids must be whole numbers, got None": lambda b: b.remove(None),
    "ids must be whole numbers, got booleans": lambda b: b.remove(b.ids > 1),
    "ids must be whole .* got 1.5": lambda b: b.remove([1.5]),
    "ids must be whole .* got nan": lambda b: b.remove(np.ma.masked_equal([1, 2], 2)),
    "ids must be whole .* got 1e\\+30": lambda b: b.remove([10**30]),
    "ids must hold real numbers": lambda b: b.remove("12"),
    "ids must be a flat list": lambda b: b.remove([[1, 2], [4, 5]]),
    "u is required": lambda b: b.predict(),
    "u must have shape \\(4, 1\\)": lambda b: b.predict([1, 2]),
    "row 3 \\(id 5\\): u must be finite": lambda b: b.predict(last(0, nan)),
    "^dt must not be negative": lambda b: b.predict(0, dt=-1),
    "row 3 \\(id 5\\): dt must be finite": lambda b: b.predict(0, dt=last(1, inf)),
    "overflow": lambda b: b.predict(0, dt=last(1, 1e80)),
    "^Q must be positive": lambda b: b.predict(0, Q=-1),
    "Q must have shape \\(4, 3, 3\\)": lambda b: b.predict(0, Q=np.eye(3)),
    "row 3 \\(id 5\\): Q must be positive": lambda b: b.predict(0, Q=last(1, -1e-9)),
    "row 3 \\(id 5\\): Q must be finite": lambda b: b.predict(0, Q=last(1, nan)),
    "Q must be finite": lambda b: b.predict(0, Q=last(1, inf)),
    "Q .* negative eigenvalue": lambda b: b.predict(0, Q=last(np.eye(3), padded(INDEFINITE))),
    "z must have shape \\(4, 2\\), got \\(3, 2\\)": lambda b: b.update(Z[:3]),
    "z must have shape \\(4, 2\\), got \\(2, 4\\)": lambda b: b.step(Z.T, 0),
    "z must have shape \\(4, 2\\), got \\(2,\\)": lambda b: b.update(Z[0]),
    "z must have shape \\(4, 2\\), got \\(0,\\)": lambda b: b.update([]),
    "z must have shape \\(detections, 2\\)": lambda b: b.distance(Z.T),
    "z must hold real numbers": lambda b: b.update(Z * 1j),
    "row 0 \\(id 5\\): z must be finite": lambda b: b.update([[0, inf], [0, 0]], [5, 1]),
    "row 1: z must be finite": lambda b: b.distance([[0, 0], [-inf, 0]]),
    "z must be finite": lambda b: b.step(last([0, 0], [inf, nan]), 0),
    "z must have shape \\(4, 2\\), got \\(1, 2\\)": lambda b: b.update(Z[:1]),
    "R\\[None\\] is one for all": lambda b: b.update(Z, R=np.eye(2)),
    "row 0: R has the label 3, but z has 0": lambda b: b.update(TABLE, R=TABLE[::-1]),
    "dt has the label 3, but u has 0": lambda b: b.predict(TABLE.a, dt=TABLE.b[::-1]),
    "ids has the label 3": lambda b: b.update(TABLE, pd.Series([1, 2, 4, 5])[::-1]),
    "P0 has the label 3": lambda b: b.add(TABLE.assign(c=0), TABLE.b[::-1]),
    "R has the labels .'b', 'a'.": lambda b: b.distance(TABLE[:3], R=TABLE[["b", "a"]]),
    "R must have shape \\(4, 2, 2\\)": lambda b: b.distance(Z[:3], R=[1, 1, 1]),
    "^x must have shape \\(4, 3\\)": lambda b: setattr(b, "x", np.zeros(3)),
    "row 3: x must be finite": lambda b: setattr(b, "x", last([0, 0, 0], [0, inf, 0])),
    "^P must be finite": lambda b: setattr(b, "P", None),
    "row 3: P must be positive": lambda b: setattr(b, "P", last(inf, -1)),
}


def assert_refused(call, message):
    bank, twin = mixed_bank(), mixed_bank()
    with pytest.raises((ValueError, TypeError), match=message):
        call(bank)
    assert pickle.dumps(bank) == pickle.dumps(twin)
    for each in bank, twin:
        each.add(np.zeros((3, 3)))
        each.step(Z, 0, ids=[7, 2, 1, 5])
    assert pickle.dumps(bank) == pickle.dumps(twin)


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named_and_changes_nothing(message):
    assert_refused(BAD[message], message)


@pytest.mark.parametrize("call", ["update", "step", "distance"])
@pytest.mark.parametrize(
    ("R", "complaint"),
    [
        (-1, "positive"),
        (nan, "finite"),
        (last(1, -1e-9), "positive"),
        (last([1, 1], [1, inf]), "finite"),
        (last([1, 1], [nan, 1]), "finite"),
        (last(np.eye(2), SKEWED), "symmetric"),
        (last(np.eye(2), 1e-3 * np.array(INDEFINITE)), "positive"),
    ],
)
def test_a_bad_R(call, R, complaint):
    extra = {"u": 0} if call == "step" else {}
    assert_refused(lambda b: getattr(b, call)(Z, R=R, **extra), f"R must be {complaint}")


def test_a_contradiction_names_its_track():
    bank = km.Bank(L.replace(Q=0, R=0))
    bank.add([0, 0])
    bank.step([1, 2])
    with pytest.raises(ValueError, match=r"row 1 \(id 2\): z contradicts"):
        bank.step([1, 3])


def test_what_the_model_lacks_is_refused():
    bank = km.Bank(km.Model(1, 1, 1, 1))
    with pytest.raises(ValueError, match="x0 was given without P0"):
        bank.add([[3.0]])
    with pytest.raises(ValueError, match="no B"):
        bank.predict([])
    with pytest.raises(ValueError, match="dynamics in time"):
        bank.predict(dt=2)
    with pytest.raises(AttributeError, match="pass dt=, Q= or R="):
        bank.R = 2
    with pytest.raises(TypeError, match=r"must be a kalmite\.Model"):
        km.Bank(None)
    with pytest.raises(ValueError, match="threads must be at least 1"):
        km.Bank(L, threads=0)
    with pytest.raises(ValueError, match="never called"):
        len(km.Bank.__new__(km.Bank))


@pytest.mark.parametrize(
    "z",
    [
        [[3, None], [None, None], [3, 6]],
        [(3, pd.NA), None, np.array([3, 6])],
        np.ma.masked_equal([[3, 999], [999, 999], [3, 6]], 999),
        np.array([[3, nan, 3], [nan, nan, 6]], np.float32).T,
        np.array([[3, nan], [nan, nan], [3, 6]])[:, :, None],
        pd.DataFrame({"a": [3, None, 3], "b": [None, None, 6]}, dtype="Int64"),
    ],
)
@pytest.mark.parametrize(
    "ids",
    [
        None,
        range(1, 4),
        np.array([[1], [2], [3]], np.uint8),
        np.array([1.0, 0, 2, 0, 3])[::2],
        np.array([1, 2, 3], ">i8"),
        dict.fromkeys([1, 2, 3]).keys(),
        pd.Series([1, 2, 3], dtype="Int64"),
    ],
)
def test_input_as_users_hold_it(z, ids):
    bank = km.Bank(W)
    bank.add([[0, 0]] * 3)
    bank.step(z, ids=ids)
    assert_close(bank.x, [[2, 0], [0, 0], [2, 4]])
    assert_close(bank.distance(z, ids)[1], [3, 0, 15])


def test_one_track_or_one_reading_needs_no_axis():
    bank = km.Bank(CT)
    one = bank.add([0, 0])
    bank.add([[0, 0], [0, 0]])
    bank.update(2, one[0])
    bank.update([4, None], [3, 2])
    bank.update(None)
    assert_close(bank.x, [[1, 0], [0, 0], [2, 0]])


def with_noise(name, tracks, C):
    """What a bank of `tracks` shows after the call that takes this covariance."""
    bank, z = km.Bank(W), np.arange(2.0 * tracks).reshape(-1, 2)
    bank.add(np.zeros((tracks, 2)), C if name == "P0" else None)
    if name == "P":
        bank.P = C
    distances = bank.distance(z, R=C if name == "distance" else None)
    bank.step(z, Q=C if name == "Q" else None, R=C if name == "R" else None)
    return np.concatenate([bank.x.ravel(), bank.P.ravel(), distances.ravel()])


@pytest.mark.parametrize("name", ["P0", "P", "Q", "R", "distance"])
def test_one_matrix_or_two_diagonals(name):
    for C in np.diag([25.0, 25]), np.array([[4, 1], [1 + 1e-12, 9]]):
        with pytest.raises(ValueError, match=r"\[None\] for one matrix .*\[:, :, None\] for a"):
            with_noise(name, 2, C)
        for tracks in 0, 1, 2, 19:
            want = with_noise(name, tracks, np.tile(C, (tracks, 1, 1)))
            assert_close(with_noise(name, tracks, C[None]), want)
        diagonals = [np.diag(row) for row in C + 1]
        assert_close(with_noise(name, 2, (C + 1)[:, :, None]), with_noise(name, 2, diagonals))
    assert_close(with_noise(name, 2, np.full((2, 2), 3)), with_noise(name, 2, 3))
    assert_close(with_noise(name, 2, [[1, 2], [1, 2]]), with_noise(name, 2, [[1, 2]]))


def test_unknown_states_can_be_read_two_ways_too():
    bank = km.Bank(W)
    with pytest.raises(ValueError, match="could be one matrix"):
        bank.add(np.zeros((2, 2)), np.diag([inf, 1]))
    bank.add(np.zeros((2, 2)), [[inf, 1], [2, inf]])
    bank.add(np.zeros((2, 2)), np.diag([inf, 1])[None])
    assert_close(bank.P.diagonal(0, 1, 2), [[inf, 1], [2, inf], [inf, 1], [inf, 1]])


def test_a_control_and_a_time_step_for_all():
    bank, twin = mixed_bank(), mixed_bank()
    bank.step(Z, [[2]], dt=[0.5])
    twin.step(Z, 2, dt=0.5)
    assert_close(bank.x, twin.x)


def test_R_may_be_missing_with_its_reading():
    bank = km.Bank(W)
    bank.add(np.zeros((2, 2)))
    bank.update([[2, nan], [nan, nan]], R=[[1, nan], [nan, nan]])
    bank.update([[nan, nan], [nan, 2]], R=[np.full((2, 2), nan), [[nan, nan], [nan, 1]]])
    assert_close(bank.x, np.eye(2))


@pytest.mark.parametrize("tracks", [0, 3])
def test_empty_input(tracks):
    bank = km.Bank(MODEL)
    bank.add(np.ones((tracks, 3)))
    before = pickle.dumps(bank)
    for nothing in [], np.empty(0), np.empty((0, 2)):
        bank.update(nothing, [], R=[])
        bank.step(nothing, nothing, ids=[], dt=[], Q=np.empty((0, 3, 3)))
        assert bank.distance(nothing).shape == (tracks, 0)
        assert bank.add([]).dtype == np.int64
        bank.remove(nothing)
    assert bank.distance(Z, []).shape == (0, 4)
    assert (bank.x.shape, bank.P.shape, bank.ids.shape) == ((tracks, 3), (tracks, 3, 3), (tracks,))
    bank.x, bank.P = bank.x, bank.P
    assert pickle.dumps(bank) == before


def test_arrays_are_read_only_snapshots():
    bank = mixed_bank()
    held = {name: getattr(bank, name) for name in ("ids", "x", "P")}
    bank.step(Z, 0)
    bank.remove(1)
    for name, array in held.items():
        np.testing.assert_array_equal(array, getattr(mixed_bank(), name))
        assert not array.flags.writeable


class Named(km.Bank):
    pass


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, km.Bank.copy])
def test_copies_are_independent(clone):
    bank = Named(L)
    bank.name = "fleet"
    bank.add([0])
    other = clone(bank)
    other.step([1])
    assert (type(other), other.name, bank.x[0, 0]) == (Named, "fleet", 0)
    assert_close(other.x, [[2 / 3]])


@pytest.mark.parametrize(
    "damage",
    [
        {"ids": [1, 2, 2, 5]},
        {"ids": [-1, 2, 4, 5]},
        {"ids": [1, 2, 4]},
        {"next_id": 5},
        {"next_id": 2**63},
        {"states": np.zeros((4, 11))},
        {"states": np.full((4, 12), nan)},
        {"states": np.full((4, 12), -1.0)},
        {"factors": {}},
        {"factors": {0: {"x": np.zeros((1, 3)), "P": np.eye(3)}}},
        {"factors": None},
    ],
)
def test_a_damaged_pickle_is_refused(damage):
    state = mixed_bank().__reduce__()[2] | damage
    assert_refused(lambda bank: bank.__setstate__(state), "damaged")


def test_a_track_takes_under_400_bytes():
    x0, z = np.zeros((1000, 4)), np.zeros((100_000, 2))
    bank = km.Bank(km.Model.constant_velocity(1, 1, axes=2, P0=1))
    tracemalloc.start()
    for _ in range(100):
        bank.add(x0)
        bank.step(z[: len(bank)])
    peak = tracemalloc.get_traced_memory()[1]
    bank.remove(bank.ids)
    left = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert peak < 400 * 100_000
    assert left < 100_000


def test_a_track_with_no_P0_is_told_about_inf():
    bank = km.Bank(km.Model.random_walk(q=1.0, r=1.0))
    with pytest.raises(ValueError, match="P0=inf"):
        bank.add([[0.0]])
    assert bank.add([[0.0]], P0=np.inf).tolist() == [1]
