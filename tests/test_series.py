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


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(6),
        pd.Index(range(1900, 1960, 10), name="year") * 1.0,
        pd.period_range("2026-01", periods=6, freq="Q"),
        pd.date_range("2026-03-26", periods=6, freq="D", tz="Europe/Oslo"),
        pd.DatetimeIndex(pd.date_range("2026-01", periods=6, freq="MS").to_numpy()),
    ],
    ids=lambda index: str(index.dtype),
)
def test_a_forecast_continues_the_index(index):
    result = km.filter(L, pd.Series(Z, index[:4]))
    assert list(result.forecast(2).to_pandas().index) == list(index[4:])
    axes = result.forecast(2).plot(ax=result.plot())
    assert [line.get_label() for line in axes.lines] == ["readings", "estimate", "forecast"]
    matplotlib.pyplot.close("all")


def test_a_forecast_keeps_the_clock():
    daily = pd.Series(Z, pd.date_range("2026-01-01", periods=4, tz="Asia/Tokyo"))
    result = km.filter(km.Model.random_walk(1, 1, dt=2), daily, t=daily.index, unit="D")
    assert list(result.forecast(2).to_pandas().index.day) == [6, 8]
    assert_close(
        result.forecast(1, t=pd.Timestamp("2026-01-06", tz="Asia/Tokyo")).P, result.forecast(1).P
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
        ({"unit": "s"}, "without t"),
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
    assert any(str(entry.path).endswith(".pyx") for entry in caught.traceback)
