"""Series as users hold them: pandas, times, forecasts, plots, errors, memory and Ctrl-C."""

import _thread
import datetime
import pickle
import threading
import tracemalloc

import matplotlib
import numpy as np
import pandas as pd
import pytest
from checks import assert_close
from problems import CT, CV, L, W

import kalmite as km

matplotlib.use("agg")

Z = [1.0, None, 3.0, 2.0]
SECONDS = np.array([0, 1.5, 1.5, 4])
NAIVE = pd.Timestamp("2026-03-29 00:59:58") + pd.to_timedelta(SECONDS, unit="s")
ZONED = NAIVE.tz_localize("UTC").tz_convert("Europe/Oslo")  # across the change to summer time


@pytest.mark.parametrize(
    "t",
    [
        NAIVE,
        ZONED,
        pd.Series(ZONED),
        list(ZONED),
        list(ZONED.to_pydatetime()),
        NAIVE.to_numpy().astype("datetime64[ms]"),
        NAIVE - NAIVE[0],
        [datetime.timedelta(seconds=seconds) for seconds in SECONDS],
    ],
    ids=lambda t: type(t).__name__,
)
def test_times_as_users_hold_them(t):
    assert_close(km.smooth(CT, Z, t=t, unit="s").x, km.smooth(CT, Z, t=SECONDS).x)
    assert_close(km.filter(CT, Z, t=t, unit="m").x, km.filter(CT, Z, t=SECONDS / 60).x)


def test_whole_times_keep_every_digit():
    steps = np.array([0, 1, 3, 4])
    assert_close(km.filter(CT, Z, t=steps + 2**62).x, km.filter(CT, Z, t=steps * 1.0).x)
    months = pd.period_range("2026-01", periods=4, freq="M")
    assert_close(km.filter(CT, Z, t=months, unit="D").x, km.filter(CT, Z, t=[0, 31, 59, 90]).x)


@pytest.mark.parametrize("dtype", ["float32", "Float64", "Int64", "object"])
def test_pandas_in_and_out(dtype):
    table = pd.DataFrame({"a": Z, "b": Z[::-1]}, ZONED.rename("when")).astype(dtype)
    result = km.smooth(W, table)
    assert_close(result.x, km.smooth(W, np.array([Z, Z[::-1]], float).T).x)
    out = result.to_pandas()
    assert out.index.equals(table.index)
    assert list(out) == ["x0", "x1", "std0", "std1", "a_mean", "a_std", "b_mean", "b_std"]
    assert_close(out[["std0", "std1"]], result.std)
    assert_close(out["b_std"], result.z_std[:, 1])


def test_nested_lists_of_every_kind():
    z = np.array([[np.nan, np.nan], [1, 2], [3, np.nan], [4, 5]])
    for held in (
        [None, (1, 2), np.array([3, None]), np.array([4, 5], np.int16)],
        [pd.NA, pd.Series([1, 2]), np.ma.array([3, 0], mask=[0, 1]), [np.float32(4), 5]],
        [np.nan, [[1], [2]], [[3], [None]], np.array([[4.0], [5]])],
        z.astype(object),
    ):
        assert_close(km.filter(W, held).x, km.filter(W, z).x, 0)
    for ragged in [[1, 2], [3]], [[1, 2], 3], [np.ones(2), np.ones(3)], [1, [2, 3]]:
        with pytest.raises(ValueError, match="z must be a regular array"):
            km.filter(W, ragged)


def test_shapes():
    flat, tall = km.filter(CV, Z), km.filter(CV, np.array(Z, float)[:, None])
    for name, shape in {"y": (4, 1), "S": (4, 1, 1), "z_mean": (4, 1), "z_std": (4, 1)}.items():
        assert (getattr(flat, name).shape, getattr(tall, name).shape) == ((4,), shape)
    assert (flat.K.shape, flat.std.shape, flat.rejected.tolist()) == ((4, 2, 1), (4, 2), [0] * 4)
    assert km.filter(W, np.ones((3, 2, 1))).x.shape == (3, 2)
    for run in km.filter, km.smooth:
        empty = run(CV, [])
        assert (empty.P.shape, empty.log_likelihood) == ((0, 2, 2), 0)
        assert_close(empty.forecast(1).P[0], [[3, 1], [1, 2]])
    another_sensor = km.filter(CV, np.ones((3, 2)), H=[np.eye(2)] * 3, R=2.0)
    assert another_sensor.S.shape == (3, 2, 2)


def test_a_result_does_not_change_with_its_input():
    z, R = np.array([1.0, 2, 3]), np.array([1.0, 2, 3])
    result, want = km.filter(L, z, R=R), km.filter(L, z.copy(), R=R.copy())
    z[:], R[:] = 0, 9
    restored = pickle.loads(pickle.dumps(result))
    for name in "y", "S", "z_std":
        assert_close(getattr(result, name), getattr(want, name))
        assert_close(getattr(restored, name), getattr(want, name))
    with pytest.raises(ValueError, match="read-only"):
        result.x[0] = 1


def test_a_forecast_is_the_series_with_more_missing_rows():
    model = km.Model.continuous([[0, 1], [0, -0.1]], [1, 0], [0, 1], 2, B=[0, 1])
    u, t = np.arange(7.0), np.array([0, 1, 3, 4, 6, 6.5, 9])
    whole = km.filter(model, [*Z, None, None, None], u=u, t=t)
    past = km.smooth(model, Z, u=u[:4], t=t[:4])
    ahead = past.forecast(3, u=u[4:], t=t[4:])
    kf = km.KalmanFilter(model, past.x[-1], past.P[-1])
    for result in ahead, kf.forecast(3, u=u[4:], t=t[4:] - 4):
        assert_close(result.x, whole.x[4:])
        assert_close(np.ravel(result.z_std), whole.z_std[4:])
    further = past.forecast(1, u=[4], t=[6]).forecast(2, u=u[5:], t=t[5:])
    assert_close(further.P, whole.P[5:])
    H = np.array([[0, 1], [1, 1.0]])
    regression = kf.forecast(2, u=0, H=H)
    assert_close(regression.z_mean[:, 0], (regression.x * H).sum(axis=1))


def test_a_forecast_keeps_the_clock():
    daily = pd.Series(Z, pd.date_range("2026-01-01", periods=4, tz="Asia/Tokyo"))
    result = km.filter(km.Model.random_walk(1, 1, dt=2), daily, t=daily.index, unit="D")
    assert list(result.forecast(2).to_pandas().index.day) == [5, 6]
    assert_close(
        result.forecast(1, t=pd.Timestamp("2026-01-05", tz="Asia/Tokyo")).P, result.forecast(1).P
    )
    counted = km.filter(km.Model.random_walk(1, 1), [0, 0], t=[0, 2])
    assert_close(counted.forecast(1).forecast(1, t=[5]).P, [[[3.75]]])
    with pytest.raises(ValueError, match="limit is 100,000,000"):
        counted.forecast(10**9)


def test_a_forecast_at_given_datetimes():
    result = km.filter(CT, Z[:3], t=ZONED[:3], unit="s").forecast(1, t=ZONED[3:])
    assert_close(result.P[0], km.filter(CT, [*Z[:3], None], t=SECONDS).P[3])
    assert result.to_pandas().index.equals(ZONED[3:])


def test_series_with_times_of_their_own():
    z, t = np.array([Z, Z], float)[..., None], np.array([SECONDS, 2 * SECONDS])
    result = km.filter(CT, z, t=t)
    assert_close(result.to_pandas().loc[1, "x0"], km.filter(CT, Z, t=t[1]).x[:, 0])
    assert_close(result.forecast(1).P[1], km.filter(CT, Z, t=t[1]).forecast(1).P)
    with pytest.raises(ValueError, match="times that all series share"):
        result.forecast(1, t=[9.0])


def test_a_first_axis_of_one_is_shared_by_all_rows():
    model = km.Model(np.eye(2), np.eye(2), 1, 1, B=np.eye(2), P0=1)
    shared = {
        "u": [1, -2], "F": [[1, 1], [0, 0.5]], "Q": [[2, 1], [1, 2]], "B": [[1, 0], [3, 1]],
        "H": [[1, 2], [0, 1]], "R": [[3, -1], [-1, 2]],
    }  # fmt: skip
    rng = np.random.default_rng(0)
    for shape in (1, 2), (2, 2), (7, 2), (9, 2, 2), (9, 7, 2), (40_000, 2):
        z = rng.normal(size=shape)
        for names in ["u"], ["u", "R"], shared:
            once = {name: [shared[name]] for name in names}
            each = {name: np.tile(once[name], (shape[-2], 1, 1)) for name in names}
            for run in km.filter, km.smooth:
                got, want = run(model, z, **once), run(model, z, **each)
                assert_close(got.x, want.x, 1e-9)
                assert_close(got.P, want.P, 1e-9)
    curved = km.NonlinearModel(lambda x, u: x + u, np.eye(2), 1, 1, x0=[0, 0], P0=1)
    once = {name: [shared[name]] for name in "uQR"}
    assert_close(km.smooth(curved, z[:5], **once).x, km.smooth(model, z[:5], **once).x, 1e-7)


@pytest.mark.parametrize("run", [km.filter, km.smooth, km.log_likelihood, km.fit])
@pytest.mark.parametrize("name", ["Q", "R"])
@pytest.mark.parametrize("shape", [(2, 2), (5, 2, 2)])
def test_one_matrix_is_not_taken_for_the_diagonals_of_two_rows(run, name, shape):
    with pytest.raises(ValueError, match=rf"{name}\[None\] .* or {name}\[:, :, None\]"):
        run(W, np.ones(shape), **{name: np.diag([25.0, 25.0])})


def test_diagonals_that_only_kalmite_makes_are_never_ambiguous():
    heavy = km.smooth(W, [[1, 2], [2, 1]], noise=km.StudentT(1e9))
    assert_close(heavy.x, km.smooth(W, [[1, 2], [2, 1]]).x, 1e-6)


@pytest.mark.parametrize("name", ["u", "F", "B", "H"])
def test_a_forecast_needs_what_the_series_had_by_row(name):
    model, values = km.Model(1, 1, 1, 1, B=1, P0=1), np.arange(1.0, 7)
    still = {} if name == "u" else {"u": 1}
    whole = km.filter(model, [*Z, None, None], **still, **{name: values})
    past = km.filter(model, Z, **still, **{name: values[:4]})
    one = past.forecast(1, **still, **{name: values[4:5]})
    for result in past, one:
        with pytest.raises(ValueError, match=f"{name} is required"):
            result.forecast(1, **still)
    two = one.forecast(1, **still, **{name: values[5:]})
    assert_close([two.z_mean, two.z_std], [whole.z_mean[5:], whole.z_std[5:]])


def test_a_forecast_keeps_what_all_rows_shared():
    shared = {"F": np.array([0.5]), "Q": 3, "H": [[2]], "R": 7}
    whole, past = km.filter(L, [*Z, None, None], **shared), km.filter(L, Z, **shared)
    shared["F"][0] = 9
    second = past.forecast(1).forecast(1)
    assert_close([second.z_mean, second.z_std], [whole.z_mean[5:], whole.z_std[5:]])
    own = km.filter(L, Z, Q=[4, 3, 2, 5], R=[5, 6, 7, 8])
    assert_close(own.forecast(1).z_std ** 2, (own.P[-1] + L.Q + L.R)[0])


def test_a_nonlinear_forecast_does_not_fall_back_on_the_default_control():
    model = km.NonlinearModel(lambda x, u=0.0: x + u, 1, 1, 1, x0=[0], P0=1)
    for result in (
        km.filter(model, Z, u=[1, 2, 3, 4]),
        km.ExtendedKalmanFilter(model).forecast(1, u=1),
    ):
        with pytest.raises(ValueError, match="u is required"):
            result.forecast(2)


def test_barely_known_rows_do_not_set_the_limits_of_a_plot():
    z = np.random.default_rng(0).normal(size=100)
    result = km.filter(km.Model.random_walk(1, 1, P0=1e12), [None, None, *z])
    for state in None, 0:
        axes = result.plot(state)
        assert -10 < axes.get_ylim()[0] < -2 < 2 < axes.get_ylim()[1] < 10
        ahead = result.forecast(400)
        low, high = ahead.plot(state, ax=axes).get_ylim()
        assert 1.9 * ahead.std.max() < high < 60
        assert result.plot(state, ax=axes).get_ylim() == pytest.approx((low, high))
    matplotlib.pyplot.close("all")


def test_plots():
    result = km.filter(km.Model.constant_velocity(1, 1, axes=2), [[1, 2], [2, None], [4, 5]])
    top, bottom = result.plot()
    assert_close(bottom.lines[0].get_ydata(), [2, np.nan, 5])
    assert_close(top.lines[1].get_ydata(), result.x[:, 0])
    band = top.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(result.x[2, 0] + 1.96 * result.z_std[2, 0])
    assert_close(result.plot(state=2).lines[0].get_ydata(), [np.nan, *result.x[1:, 2]])
    with pytest.raises(ValueError, match="state must be less than 4"):
        result.plot(state=4)
    matplotlib.pyplot.close("all")


@pytest.mark.parametrize("run", [km.filter, km.smooth, km.log_likelihood])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"z": np.ones((4, 2))}, r"z must have shape \(rows,\), \(rows, 1\)"),
        ({"z": 1.0}, "z must have shape"),
        ({"z": ["a", "b"]}, "z must hold real numbers"),
        ({"z": pd.DataFrame({"when": NAIVE})}, "z must hold real numbers"),
        ({"R": [1, 1, -1, 1]}, "row 2: R must be positive"),
        ({"R": [1, 1, 1, np.nan]}, "row 3: R must be finite"),
        ({"R": [1, 1]}, "the first axis counts the rows"),
        ({"Q": np.eye(2)}, r"Q must have shape \(4, 2, 2\)"),
        ({"Q": [np.eye(2)] * 3 + [[[1, 2], [2, 1]]]}, "row 3: Q must be positive"),
        ({"F": [np.eye(2), 1e200 * np.eye(2)] * 2}, "row 1: overflow"),
        ({"u": 1.0}, "no B"),
        ({"B": np.ones((4, 2)), "u": [0, 0, np.nan, 0]}, "row 2: u must be finite"),
        ({"t": [0, 1, 2]}, "one time for each of the 4 rows"),
        ({"t": [0, 1, np.nan, 3]}, "row 2: t must be finite"),
        ({"t": [None, 1, 2, 3]}, "row 0: t must be finite"),
        ({"t": np.array([0, 2, 1, 3], np.uint8)}, "row 2: t must not go back"),
        ({"t": NAIVE}, "unit must name"),
        ({"t": NAIVE.insert(1, pd.NaT)[:4], "unit": "s"}, "row 1: t must be a time"),
        ({"t": SECONDS, "unit": "s"}, "unit is for datetimes"),
        ({"t": list("abcd")}, "t must hold real numbers"),
        ({"t": [[0, 1], 1, 2, 3]}, "t must be a regular array"),
        ({"t": [*NAIVE[:3], NAIVE[3] - NAIVE[0]], "unit": "s"}, "must not mix datetimes"),
        ({"unit": "s"}, "without times"),
        ({"threads": 0}, "threads must be at least 1"),
        ({"model": L, "t": SECONDS}, "dynamics in time"),
        ({"model": None}, "model must be"),
    ],
)
def test_bad_input(run, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run(**{"model": CT, "z": Z} | arguments)


def peak_memory(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory():
    model = km.Model.constant_velocity(1, 1, axes=4)
    z, t = np.zeros((100_000, 4)), np.arange(100_000.0)
    assert peak_memory(lambda: km.log_likelihood(model, z)) < 300_000
    assert peak_memory(lambda: km.log_likelihood(model, z, t=t)) < 300_000
    dated = pd.Series(t, pd.date_range("2026", periods=len(t), freq="s"))
    assert peak_memory(lambda: km.log_likelihood(CT, dated)) < 300_000
    for run in km.filter, km.smooth:
        assert peak_memory(lambda: run(model, z, covariance=False)) < 4 * z.nbytes  # noqa: B023
        assert run(model, z[:5], covariance=False).P is None


@pytest.mark.parametrize("run", [km.filter, km.smooth])
def test_a_long_call_lets_other_threads_run_and_stops_on_ctrl_c(run):
    model = km.Model(np.eye(300), np.ones(300), 1, 1, P0=1)
    timer = threading.Timer(0.1, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt) as caught:
        run(model, np.zeros(30_000), covariance=False)  # about a minute of work
    timer.join()
    assert any(str(entry.path).endswith(".pxi") for entry in caught.traceback)
