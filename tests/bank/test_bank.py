"""A bank equals one KalmanFilter for each track."""

import pickle

import numpy as np
import precise
import pytest
from checks import assert_close, assert_covariance
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from problems import HARD, covariance, in_units, random_problem, seeds, with_gaps

import kalmite as km


def nis_table(filters, z, R=None):
    """What `distance` should give: each filter's nis on taking each reading."""
    out = np.empty((len(filters), len(z)))
    for row, column in np.ndindex(out.shape):
        kf = filters[row].copy()
        kf.update(z[column], R=entry(R, row))
        out[row, column] = kf.nis
    return out


def entry(argument, row):
    return argument if np.ndim(argument) == 0 else argument[row]


def assert_equals_filters(bank, filters, tolerance=1e-9):
    assert len(bank) == len(filters)
    for x, P, kf in zip(bank.x, bank.P, filters, strict=True):
        assert_close(x, kf.x, tolerance)
        assert_close(P, kf.P, tolerance)
        if np.isfinite(P).all():
            assert_covariance(P)


class BankAndFilters(RuleBasedStateMachine):
    @initialize(
        seed=seeds,
        n=st.integers(1, 14),
        m=st.integers(1, 5),
        kind=st.sampled_from(["independent", "correlated", "exact", "timed"]),
        controls=st.integers(0, 2),
    )
    def start(self, seed, n, m, kind, controls):
        self.rng = np.random.default_rng(seed)
        model = random_problem(seed, n, m, kind != "independent", controls).model
        if kind == "exact" and n > 1:
            model = model.replace(R=np.arange(m, dtype=float))
        if kind == "timed":
            A = 0.2 * (model.F - model.F.T)
            model = km.Model.continuous(A, model.H, model.Q, model.R, B=model.B, P0=model.P0)
        self.n, self.m, self.kind, self.controls = n, m, kind, controls
        self.bank, self.filters, self.last_id = km.Bank(model), {}, 0
        self.add(seed % 20, "model")

    def some(self, share):
        """An `ids` argument, and the filters that it stands for."""
        if share is None:
            return None, list(self.filters.values())
        ids = self.rng.permutation([id for id in self.filters if self.rng.random() < share])
        return ids, [self.filters[id] for id in ids]

    def noise(self, count, size):
        """Any of the ways to give a covariance, or None."""
        matrices = [covariance(self.rng, size) + 0.1 * np.eye(size) for _ in range(count)]
        forms = [
            None,
            0.7,
            self.rng.uniform(0.5, 2, count),
            self.rng.uniform(0.5, 2, (count, size)),
        ]
        return [*forms, np.reshape(matrices, (count, size, size))][self.rng.integers(5)]

    def motion(self, count):
        times = [None, 0.5, self.rng.uniform(0.1, 2, count)] if self.kind == "timed" else [None]
        controls = [0.0, self.rng.normal(size=(count, self.controls))]
        return {
            "u": controls[self.rng.integers(2)] if self.controls else None,
            "dt": times[self.rng.integers(len(times))],
            "Q": self.noise(count, self.n),
        }

    def readings(self, count):
        return with_gaps(self.rng, self.rng.normal(size=(count, self.m)), self.rng.choice([0, 0.3]))

    shares = st.sampled_from([None, 0.1, 0.5, 1.0])

    @rule(count=st.integers(0, 12), prior=st.sampled_from(["model", "own", "vague", "unknown"]))
    def add(self, count, prior):
        x0 = self.rng.normal(size=(count, self.n))
        P0 = None if prior == "model" else self.noise(count, self.n)
        if prior in ("vague", "unknown"):
            P0 = np.where(self.rng.random(x0.shape) < 0.5, 1e9 if prior == "vague" else np.inf, 1)
        ids = self.bank.add(x0, P0)
        assert ids.tolist() == list(range(self.last_id + 1, self.last_id + 1 + count))
        self.last_id += count
        for row, id in enumerate(ids):
            self.filters[id] = km.KalmanFilter(self.bank.model, x0[row], entry(P0, row))

    @rule(share=st.sampled_from([0.1, 0.6]))
    def remove(self, share):
        ids, _ = self.some(share)
        self.bank.remove(ids)
        for id in ids:
            del self.filters[id]

    @rule(share=shares)
    def predict(self, share):
        ids, filters = self.some(share)
        motion = self.motion(len(filters))
        self.bank.predict(ids=ids, **motion)
        for row, kf in enumerate(filters):
            kf.predict(**{name: entry(value, row) for name, value in motion.items()})

    @rule(share=shares)
    def update(self, share):
        ids, filters = self.some(share)
        z, R = self.readings(len(filters)), self.noise(len(filters), self.m)
        if self.kind == "exact" and R is None:  # two exact readings in a row would contradict
            z[:, 0] = np.nan
        self.bank.update(z, ids, R=R)
        for row, kf in enumerate(filters):
            kf.update(z[row], R=entry(R, row))

    @rule(share=shares)
    def step(self, share):
        ids, filters = self.some(share)
        z = self.readings(len(filters))
        arguments = self.motion(len(filters)) | {"R": self.noise(len(filters), self.m)}
        self.bank.step(z, ids=ids, **arguments)
        for row, kf in enumerate(filters):
            kf.step(z[row], **{name: entry(value, row) for name, value in arguments.items()})

    @rule(share=shares, count=st.sampled_from([0, 1, 3, 9]))
    def distance(self, share, count):
        self.predict(None)
        ids, filters = self.some(share)
        z, R = self.readings(count), self.noise(len(filters), self.m)
        want = nis_table(filters, z, R)
        np.testing.assert_allclose(self.bank.distance(z, ids, R=R), want, rtol=1e-6, atol=1e-12)

    @rule(name=st.sampled_from("xP"))
    def assign(self, name):
        count = len(self.filters)
        value = self.rng.normal(size=(count, self.n)) if name == "x" else self.noise(count, self.n)
        value = np.inf if value is None else value
        setattr(self.bank, name, value)
        for row, kf in enumerate(self.filters.values()):
            setattr(kf, name, entry(value, row))

    @rule(share=shares)
    def fail(self, share):
        ids, filters = self.some(share)
        if filters:
            z = self.readings(len(filters))
            z[self.rng.integers(len(z)), -1] = np.inf
            before = pickle.dumps(self.bank)
            with pytest.raises(ValueError, match="infinite component"):
                self.bank.step(z, ids=ids, **self.motion(len(z)))
            assert pickle.dumps(self.bank) == before

    @rule()
    def restore(self):
        self.bank = pickle.loads(pickle.dumps(self.bank))

    @invariant()
    def agree(self):
        assert self.bank.ids.tolist() == list(self.filters)
        assert_equals_filters(self.bank, self.filters.values(), 1e-7)


TestBankAndFilters = BankAndFilters.TestCase
TestBankAndFilters.settings = settings(stateful_step_count=16)


@pytest.mark.parametrize(
    ("n", "m"), [*((n, 1 + n // 3) for n in range(1, 19)), (3, 64), (3, 70), (40, 5), (256, 3)]
)
def test_every_size(n, m):
    model, z, _ = random_problem(n, n, m, correlated=n % 2, steps=33)
    bank, filters = km.Bank(model), [km.KalmanFilter(model) for _ in range(11)]
    bank.add(np.tile(model.x0, (11, 1)))
    for rows in z.reshape(3, 11, m):
        bank.step(rows)
        for kf, reading in zip(filters, rows, strict=True):
            kf.step(reading)
    assert_equals_filters(bank, filters)
    assert_close(
        bank.distance(z[:2], ids=[11, 2]), nis_table([filters[10], filters[1]], z[:2]), 1e-9
    )


# With a dense prior of 1e30, KalmanFilter's own digits depend on how its first step rounds.
STEADY = [name for name in HARD if name != "vague dense 1e30"]


@pytest.mark.parametrize("name", STEADY)
def test_hard_cases_keep_seven_digits_among_easy_neighbours(name):
    model, z, _ = HARD[name]
    truth = precise.filtered(model, z)
    for separate in (False, True):
        bank, x, P = km.Bank(model), [], []
        bank.add(np.zeros((2, len(model.F))), 0.0)
        bank.add([model.x0])
        for reading in z:
            rows = [None, None, reading]
            if separate:
                bank.predict()
                bank.update(rows)
            else:
                bank.step(rows)
            x.append(bank.x[2])
            P.append(bank.P[2])
        assert precise.digits(np.array(x), np.array(P), *truth) >= 7


@pytest.mark.parametrize("name", [name for name in STEADY if "gap" not in name])
def test_distances_of_hard_cases(name):
    model, z, _ = HARD[name]
    bank, kf = km.Bank(model), km.KalmanFilter(model)
    bank.add([model.x0])
    for row in range(4):
        bank.predict()
        kf.predict()
        np.testing.assert_allclose(bank.distance(z[row:6]), nis_table([kf], z[row:6]), rtol=1e-5)
        bank.update(z[row : row + 1])
        kf.update(z[row])


def test_distance_from_what_is_known_exactly_or_not_at_all():
    bank = km.Bank(km.Model(F=np.eye(2), H=np.eye(2), Q=0, R=[0, 1]))
    bank.add([[1, 0]] * 4, [[0, 3], [4, 3], [np.inf, 3], [np.inf, np.inf]])
    want = [[1, np.inf, 1, 0], [1, 2, 1, 0], [1, 1, 1, 0], [0, 0, 0, 0]]
    assert_close(bank.distance([[1, 2], [3, 2], [None, 2], [None, None]]), want)
    assert bank.distance([[1e308, -1e308]], ids=2) == np.inf


def test_units_do_not_matter():
    model, z, _ = random_problem(3, 4, 3, correlated=True, steps=40)
    states, readings = 2.0 ** np.array([-200, 0, 90, 200]), 2.0 ** np.array([150, -150, 3])
    plain, scaled = km.Bank(model), km.Bank(in_units(model, states, readings))
    for bank in plain, scaled:
        bank.add(np.zeros((10, 4)))
    for rows in z.reshape(4, 10, 3):
        plain.step(rows)
        scaled.step(rows * readings)
    np.testing.assert_array_equal(scaled.x / states, plain.x)
    np.testing.assert_array_equal(scaled.distance(z * readings), plain.distance(z))


def test_a_restored_bank_continues_exactly_though_its_tracks_change_lanes():
    model, z, _ = random_problem(5, 5, 3, correlated=True, steps=400, gaps=0.3)
    bank = km.Bank(model)
    bank.add(np.zeros((43, 5)), np.resize([1, 1e12, np.inf], 43))
    bank.remove([1, 9, 20])
    bank.step(z[:40])
    other = bank.copy()
    for rows in z.reshape(10, 40, 3):
        bank.step(rows)
        other.step(rows)
        np.testing.assert_array_equal(other.x, bank.x)
        np.testing.assert_array_equal(other.P, bank.P)
    assert other.add(np.zeros((1, 5))) == 44


def test_growing_and_shrinking_keeps_every_track():
    rng = np.random.default_rng(0)
    bank, alive = km.Bank(km.Model.random_walk(1, 1, P0=1)), np.empty(0, int)
    for size in [1, 3000, 10, 700, 0, 40, 2000, 1990, 1500]:
        while len(alive) != size:
            count = min(abs(size - len(alive)), rng.integers(1, 200))
            if len(alive) < size:
                ids = bank.add(np.zeros(count), rng.choice([1, np.inf], count))
                bank.update(ids, ids, R=0.0)
                alive = np.append(alive, ids)
            else:
                gone = rng.choice(alive, count, replace=False)
                bank.remove(gone)
                alive = np.setdiff1d(alive, gone)
        np.testing.assert_array_equal(bank.ids, alive)
        np.testing.assert_array_equal(bank.x[:, 0], alive)
