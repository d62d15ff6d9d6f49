"""Many series at once equal one series at a time."""

import numpy as np
import precise
import pytest
from checks import assert_close
from hypothesis import given
from hypothesis import strategies as st
from problems import CT, HARD, L, covariance, problems, random_problem, seeds, with_gaps

import kalmite as km


def assert_like_singles(model, z, own=None, names=("x", "P"), tolerance=1e-9, **shared):
    """`own` holds the arguments that have an entry for each series."""
    own = own or {}
    for run in km.filter, km.smooth:
        many = run(model, z, **own, **shared)
        for index, series in enumerate(z):
            one = run(model, series, **{name: own[name][index] for name in own}, **shared)
            for name in (*names, "log_likelihood"):
                assert_close(getattr(many, name)[index], getattr(one, name), tolerance)
    assert_close(km.log_likelihood(model, z, **own, **shared), many.log_likelihood, tolerance)


def fleet(model, series, rows, seed=0, gaps=0.2):
    rng = np.random.default_rng(seed)
    return with_gaps(rng, rng.normal(size=(series, rows, len(model.H))), gaps)


@given(
    problems(largest=14),
    seeds,
    st.integers(1, 19),
    st.sampled_from(["given", "unknown", "vague", "exact"]),
    st.booleans(),
)
def test_random_models(problem, seed, series, kind, predict_first):
    model, z, u = problem
    if kind == "exact":
        model = model.replace(R=np.arange(len(model.H)), Q=1.0)
    elif kind != "given":
        model = model.replace(x0=None, P0=1e8 if kind == "vague" else None)
    z = fleet(model, series, len(z), seed)
    assert_like_singles(model, z, tolerance=1e-7, u=u, predict_first=predict_first)


@given(seeds, st.integers(1, 6), st.integers(1, 4), st.sets(st.sampled_from("FQBHR")))
def test_arguments_by_row(seed, n, m, names):
    model, _, u = random_problem(seed, n, m, True, 2, steps=6)
    others = [random_problem(seed + row, n, m, row % 2, 2).model for row in range(6)]
    rows = {name: np.array([getattr(other, name) for other in others]) for name in names}
    z = fleet(model, 9, 6, seed)
    z[:, 2, 0] = np.nan
    for name in names & {"H", "R"}:
        rows[name][2, 0] = np.nan
    assert_like_singles(model, z, names=("x", "P", "z_std"), u=u, **rows)


def test_another_sensor():
    rng = np.random.default_rng(0)
    z = with_gaps(rng, rng.normal(size=(5, 8, 3)), 0.2)
    assert_like_singles(CT, z, H=rng.normal(size=(8, 3, 2)), R=[covariance(rng, 3)] * 8)


@pytest.mark.parametrize("P0", [None, 1.0])
@pytest.mark.parametrize("controls", [1, 2])
def test_times_and_controls_shared_or_by_series(P0, controls):
    B = np.eye(2, controls)
    model = km.Model.continuous([[0, 1], [-1, -0.1]], [1, 0], [0, 1], 0.5, B=B, P0=P0)
    rng = np.random.default_rng(1)
    z, t = fleet(model, 11, 30), rng.uniform(0, 1, (11, 30)).cumsum(axis=1)
    u = rng.normal(size=(11, 30, controls))
    assert_like_singles(model, z, t=t[0], u=u[0])
    assert_like_singles(model, z, {"u": u})
    assert_like_singles(model, z, {"u": u.squeeze()}, t=t[0])
    assert_like_singles(model, z, {"u": u, "t": t})


def test_everything_that_a_result_holds():
    model = random_problem(0, 3, 2, correlated=True).model
    names = ("std", "z_mean", "z_std", "x_prior", "P_prior", "K", "y", "S", "nis", "rejected")
    assert_like_singles(model, fleet(model, 3, 9), names=names)
    assert_like_singles(model, 5 * fleet(model, 3, 9), names=("x", "P", *names), gate=0.9)


@pytest.mark.parametrize("name", [name for name in HARD if name != "vague dense 1e30"])
def test_hard_cases_keep_the_digits_of_one_series(name):
    model, z, _ = HARD[name]
    late = z.copy()
    late[:3] = np.nan
    filtered, smoothed = km.filter(model, [late, z, z]), km.smooth(model, [late, z, z])
    assert precise.digits(filtered.x[1], filtered.P[1], *precise.filtered(model, z)) >= 7
    assert precise.digits(smoothed.x[1], smoothed.P[1], *precise.smoothed(model, z)) >= 6


@pytest.mark.parametrize("unit", [1e-140, 1.0, 1e140])
def test_a_long_log_likelihood_in_any_unit(unit):
    z = fleet(L, 3, 5000)
    scaled = L.replace(Q=unit**2, R=unit**2, P0=unit**2)
    want = [km.log_likelihood(L, one) - np.isfinite(one).sum() * np.log(unit) for one in z]
    assert_close(km.log_likelihood(scaled, z * unit), want)


def test_series_so_long_that_they_take_several_pieces(monkeypatch):
    model, z = CT.replace(P0=None), fleet(CT, 3, 400)
    whole = km.filter(model, z), km.smooth(model, z)
    monkeypatch.setattr("kalmite._series.passes.LONGEST_PIECE", 1000)
    for run, want in zip((km.filter, km.smooth), whole, strict=True):
        got = run(model, z)
        for name in ("x", "P", "log_likelihood"):
            np.testing.assert_array_equal(getattr(got, name), getattr(want, name))


def test_a_list_of_1_by_1_readings_could_be_one_series_or_many():
    z = [CT.H @ np.full((2, 1), value) for value in (1.0, 2.0, 4.0)]
    with pytest.raises(ValueError, match=r"np.ravel\(z\) for one .* np.array\(z\) for 3 series"):
        km.filter(CT, z)
    assert km.filter(CT, np.ravel(z)).x.shape == (3, 2)
    assert km.filter(CT, np.array(z)).x.shape == (3, 1, 2)


@pytest.mark.parametrize("shape", [(0, 5, 1), (4, 0, 1), (4, 1, 1)])
@pytest.mark.parametrize("run", [km.filter, km.smooth])
def test_few_series_or_rows(shape, run):
    result = run(CT, np.zeros(shape))
    assert result.P.shape == (*shape[:2], 2, 2)
    assert result.log_likelihood.tolist() == pytest.approx(
        [km.log_likelihood(CT, np.zeros(shape[1]))] * shape[0]
    )


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("run", [km.filter, km.smooth, km.log_likelihood])
def test_an_error_names_the_first_bad_series_and_its_row(run, threads):
    z = fleet(CT, 70, 20)
    z[[13, 14, 60], [17, 2, 0]] = np.inf
    with pytest.raises(ValueError, match="series 13, row 17: z must be finite"):
        run(CT, z, threads=threads)
    with pytest.raises(ValueError, match="row 1: t must not go back"):
        run(CT, z, t=-np.arange(20.0), threads=threads)
    with pytest.raises(ValueError, match="R must have shape"):
        run(CT, z, R=np.ones(19), threads=threads)
    with pytest.raises(ValueError, match="no B"):
        run(CT, z, u=np.ones((70, 20)), threads=threads)


@pytest.mark.parametrize("series", [1, 5])
def test_series_of_one_row_may_have_their_own_times(series):
    model = km.Model.constant_velocity(1, 1, P0=1)
    z, t = np.arange(1.0, series + 1).reshape(-1, 1, 1), np.arange(series)[:, None]
    many = km.filter(model, z, t=t)
    for k in range(series):
        one = km.filter(model, z[k], t=t[k])
        assert_close(many.x[k], one.x, 1e-12)
        assert_close(many.forecast(2).P[k], one.forecast(2).P, 1e-12)
