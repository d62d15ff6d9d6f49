"""Labels, times and masks: forecasts continue their data, and labels that disagree are refused."""

import collections
import datetime
import pickle
import subprocess
import sys
from pathlib import Path

import dask.array as da
import matplotlib
import numpy as np
import pandas as pd
import pytest
from checks import assert_close
from problems import CT, W

import kalmite as km

matplotlib.use("agg")

WALK = km.Model.random_walk(1, 1)
CURVED = km.NonlinearModel(lambda x: x, 1, 1, 1, x0=[0], P0=1)
DAYS = pd.date_range("2025-03-03", periods=6, name="day")  # from a Monday
DAY = pd.Timedelta(days=1)


def on(index):
    return pd.Series(np.sin(np.arange(len(index))), index)


def dates(start, periods, freq, without=(), **keywords):
    """A range that has lost its freq, as one from a file has, and the rows `without`."""
    whole = pd.date_range(start, periods=periods, freq=freq, **keywords)
    return whole[[row for row in range(periods) if row not in without] + [0]][:-1]


def sessions(days, zone=None):
    """Half-hourly bars from 9:30 to 16:00."""
    bars = pd.timedelta_range("9h30min", "16h", freq="30min")
    return pd.DatetimeIndex([day + bar for day in days for bar in bars]).tz_localize(zone)


def drawn(*results):
    """Where the line of each result lies, when they share a plot."""
    axes = None
    for result in results:
        axes = result.plot(ax=axes)
    matplotlib.pyplot.close("all")
    return [line.get_xydata()[:, 0] for line in axes.lines if line.get_label() != "measurements"]


HOURS = dates("2025-03-05", 24 * 12, "h")
WEEKS = dates("2025-03-03", 24 * 28, "h")
EXCHANGE = WEEKS[WEEKS.day_of_week < 5] - pd.Timedelta(hours=2)  # from Sunday to Friday night
HOLIDAYS = pd.offsets.CustomBusinessDay(holidays=["2025-07-04"])

# The last three labels of each are the forecast of the others.
CALENDARS = {
    "weekdays with a holiday": dates("2025-06-30", 13, "B", [4]),
    "declared holidays": pd.date_range("2025-06-25", periods=9, freq=HOLIDAYS),
    "a market shut for ten days": dates("2020-01-13", 23, "B", range(9, 15)),
    "Sunday to Thursday": dates("2025-03-02", 18, pd.offsets.CDay(weekmask="1111001"), [6]),
    "three days a week": dates("2025-03-03", 11, pd.offsets.CDay(weekmask="Mon Wed Fri")),
    "days with some missing": dates("2025-03-01", 20, "D", [3, 11, 12]),
    "days, with one Saturday missed": dates("2025-03-03", 14, "D", [5]),
    "days, with most Thursdays missed": dates("2025-03-03", 59, "D", [3, 10, 24, 31, 45]),
    "weeks": dates("2025-01-03", 9, "W-FRI", [2]),
    "four weeks": dates("2025-01-08", 7, "28D"),
    "month ends": dates("2023-08-31", 9, "ME", [2]),
    "month starts, 31 days apart": dates("2025-07-01", 6, "MS"),
    "the 30th": pd.DatetimeIndex(
        [pd.Timestamp("2024-10-30") + pd.DateOffset(months=k) for k in range(6)]
    ),
    "last working days": dates("2024-01-31", 9, "BME").map(
        lambda day: day - DAY * int(day.month == 3)  # Good Friday
    ),
    "first working days": dates("2025-01-01", 9, "BMS"),
    "third Fridays": dates("2025-01-17", 9, "WOM-3FRI", [1]),
    "quarter ends": dates("2023-06-30", 8, "QE", [3]),
    "years over a leap day": dates("2021-01-01", 6, "YS"),
    "half months": pd.date_range("2025-01-01", periods=7, freq="SMS"),
    "the 1st and the 15th": dates("2025-01-01", 12, "SMS", [3]),
    "the 15th and the last": dates("2024-10-15", 11, "SME", [2]),
    "hours with chance gaps": dates("2025-03-03", 74, "h", [5, 14, 23, 30, 40, 47, 55]),
    "hours, with the next one missed yesterday": dates("2025-03-03", 43, "h", [16]),
    "hours, with an outage yesterday": dates("2025-03-03", 39, "h", range(12, 17)),
    "every six hours, one missed last week": dates("2025-03-03", 43, "6h", [12]),
    "declared office hours": pd.date_range("2025-03-06 09:00", periods=18, freq="bh"),
    "a week from Sunday night": EXCHANGE[:361].delete([7, 200]),
    "a lone day": dates("2025-03-29", 4, "D", tz="Europe/Oslo"),
    "a lone minute": dates("2025-03-29 10:07", 4, "min"),
    "a lone year": pd.Index([1990, 1991, 1992, 1993]),
    "days into summer time": dates("2025-03-26", 7, "D", tz="Europe/Oslo"),
    "days out of it, declared": pd.date_range("2025-10-22", periods=7, tz="Europe/Oslo"),
    "days of UTC in a zone": dates("2025-03-26", 12, "D", tz="UTC").tz_convert("Europe/Oslo"),
    "hours through the repeated one": dates("2025-10-23", 77, "h", [5], tz="Europe/Oslo"),
    "a midnight that is skipped": dates("2025-09-03", 7, "D").tz_localize(
        "America/Santiago", nonexistent="shift_forward"
    ),
    "hours, but not at weekends": HOURS[HOURS.day_of_week < 5][:-21],
    "the 1500s": dates("1581-01-01", 9, "MS", [2], unit="s"),
    "nanoseconds": dates("2025-01-01", 9, "7ns", [2]),
    "quarters": pd.period_range("2024Q1", periods=8, freq="Q-MAR").delete(2),
    "every third month": pd.period_range("2023-03", periods=19, freq="M")[::3],
    "weekdays as periods": dates("2025-06-30", 13, "B", [4]).to_period("D"),
    "one period": pd.period_range("2025-01", periods=4, freq="M"),
    "one declared day": pd.date_range("2025-01-31", periods=4, freq="ME"),
    "date objects": pd.Index(dates("2025-06-30", 13, "B", [4]).date, name="day"),
    "timedeltas": pd.to_timedelta([0, 5, 15, 20, 25, 30, 35], "min"),
    "years as numbers": pd.Index([1900, 1910, 1930, 1940, 1950, 1960, 1970], name="year"),
    "fractions": pd.Index([0, 0.25, 0.5, 1, 1.25, 1.5, 1.75]),
    "a range": pd.RangeIndex(10, 22, 2),
    "repeated labels": DAYS[[0, 0, 0, 1, 1, 2, 2, 3, 4, 5]],
    "missing labels": DAYS.insert(0, pd.NaT).where(np.arange(7) != 3),
    "one of many": pd.MultiIndex.from_product([["Oslo"], DAYS], names=["site", "day"]),
}  # fmt: skip


@pytest.mark.parametrize("name", CALENDARS)
def test_a_forecast_continues_the_index(name):
    index = CALENDARS[name]
    result = km.smooth(WALK, on(index[:-3]))
    pd.testing.assert_index_equal(result.to_pandas().index, index[:-3])
    ahead = result.forecast(3).to_pandas().index
    assert (list(ahead), ahead.names, ahead.dtype) == (list(index[-3:]), index.names, index.dtype)
    in_parts = result.forecast(1).forecast(0).forecast(2)
    assert list(in_parts.to_pandas().index) == list(index[-2:])


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, index in CALENDARS.items()
        if isinstance(index, pd.DatetimeIndex) and "lone" not in name
    ],
)
def test_a_forecast_after_times_is_the_series_with_more_rows(name):
    t = CALENDARS[name].dropna()
    z = on(t[:-3]).to_numpy()
    ahead = km.filter(CT, z, t=t[:-3], unit="D").forecast(3)
    if name != "missing labels":
        assert list(ahead.to_pandas().index) == list(t[-3:])
    t = t[:-3].append(ahead.to_pandas().index)
    assert_close(ahead.P, km.filter(CT, [*z, None, None, None], t=t, unit="D").P[-3:])


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_trading_hours_go_on_after_the_weekend(zone):
    bars = sessions(pd.bdate_range("2025-02-26", "2025-03-10"), zone)
    z = on(bars[:-16])
    with pytest.raises(ValueError, match=r"row 14: .* over 10 times their median"):
        km.filter(WALK, z)
    for times in {"t": "rows"}, {"t": z.index, "unit": "h"}:
        assert list(km.filter(WALK, z, **times).forecast(16).to_pandas().index) == list(bars[-16:])


WEEKDAYS = dates("2025-06-30", 13, "B", [4], tz="Asia/Tokyo")
PAST, NEXT = WEEKDAYS[:-3], WEEKDAYS[-3:]


@pytest.mark.parametrize(
    ("z", "times"),
    [
        (on(range(9)), {"t": pd.Series(PAST), "unit": "D"}),
        (on(PAST), {"t": pd.Series(PAST), "unit": "D"}),
        (on(PAST), {"t": PAST.tz_convert(None).to_numpy(), "unit": "D"}),
        (on(PAST), {"t": (PAST - PAST[0]).days}),
        (on(PAST), {"t": PAST - PAST[0], "unit": "h"}),
        (on(PAST), {"t": 1e9 + (PAST - PAST[0]).total_seconds()}),
        (on(PAST.astype(object)), {}),
        (on(pd.CategoricalIndex(PAST)), {}),
        (on(PAST.astype(str)), {}),
        (on(PAST.astype(str)), {"t": PAST.astype(str), "unit": "D"}),
        (on(range(9)), {"t": pd.Series(PAST.astype(str), dtype="category"), "unit": "D"}),
        (on(range(9)), {"t": pd.MultiIndex.from_product([["Tokyo"], PAST]), "unit": "D"}),
        (np.ones(9), {"t": list(PAST.to_pydatetime()), "unit": "D"}),
    ],
)
def test_the_dates_are_found_wherever_they_are(z, times):
    result = km.filter(WALK, z, **times)
    ahead = result.forecast(3).to_pandas().index
    assert (list(ahead), ahead[0].utcoffset()) == (list(NEXT), NEXT[0].utcoffset())
    places = np.concatenate(drawn(result, result.forecast(3)))
    assert_close(places, matplotlib.dates.date2num(WEEKDAYS))


@pytest.mark.parametrize(
    ("z", "times", "later", "places"),
    [
        (on(list("abc")), {}, {}, [0, 1, 2, 3, 4]),
        (on([7, 2, 5]), {}, {}, [0, 1, 2, 3, 4]),
        (on([30, 20, 10]), {}, {}, [30, 20, 10, 0, -10]),
        (on(DAYS[[2, 0, 1]]), {"t": "rows"}, {}, [0, 1, 2, 3, 4]),
        (on(DAYS[2::-1]), {"t": "rows"}, {}, 20150 + np.array([2, 1, 0, -1, -2])),
        (on(range(3)), {"t": [0.5, 0.6, 0.7]}, {}, [0.5, 0.6, 0.7, 0.8, 0.9]),
        (on(DAYS[:3]), {"t": [0, 4, 5]}, {"t": [7, 8]}, [0, 4, 5, 7, 8]),
        (on(DAYS[:3]), {"t": [0, 2, 4]}, {"t": [5, 8]}, 20150 + np.array([0, 1, 2, 2.5, 4])),
        (on(DAYS[:3]), {}, {"t": [0.5, 4]}, 20150 + np.array([0, 1, 2, 2.5, 6])),
        (on(DAYS[:3]), {}, {"t": [DAY, 3 * DAY], "unit": "D"}, 20150 + np.array([0, 1, 2, 3, 5])),
        (np.ones(3), {}, {"t": [0.5, 4]}, [0, 1, 2, 2.5, 6]),
        (np.ones(1), {"t": [40]}, {}, [40, 41, 42]),
        (np.ones(2), {"t": [DAY, 2 * DAY], "unit": "h"}, {"t": [3 * DAY] * 2, "unit": "D"},
         [24, 48, 72, 72]),
    ],
)  # fmt: skip
def test_a_forecast_is_drawn_after_its_data(z, times, later, places):
    result = km.filter(WALK, z, **times)
    assert_close(np.concatenate(drawn(result, result.forecast(2, **later))), places)


def test_text_whose_offset_changes_with_summer_time():
    hours = dates("2025-03-29 22:00", 9, "h", tz="Europe/Oslo")
    z = on(hours[:-2].astype(str))
    assert list(km.filter(WALK, z).forecast(2).to_pandas().index) == list(hours[-2:])
    assert_close(km.filter(CT, z, t=z.index, unit="h").x, km.filter(CT, z, t=range(7)).x)
    with pytest.raises(ValueError, match="run backwards"):
        km.filter(WALK, z[::-1])
    with pytest.raises(TypeError, match="got text"):
        km.filter(WALK, [1, 2], t=pd.Index(["2025-03-29 21:00", z.index[0]]), unit="h")


def test_a_filter_forecasts_from_now():
    kf = km.KalmanFilter(km.Model.random_walk(1, 1, dt=0.5, P0=0))
    assert list(kf.forecast(2).forecast(2).to_pandas().index) == [2, 3]
    further = kf.forecast(2, t=[3, 6]).forecast(1)
    assert (list(further.to_pandas().index), further.P[0, 0, 0]) == ([9], 9)
    assert kf.forecast(1, t=[3]).forecast(1).P[0, 0, 0] == 3.5


def test_times_beyond_the_reach_of_nanoseconds():
    early = np.arange("1659-01", "1659-05", dtype="M8[M]")
    result = km.filter(WALK, np.ones(4), t=early, unit="D")
    assert list(result.forecast(1).to_pandas().index) == [datetime.datetime(1659, 5, 1)]
    late = result.forecast(1, t=np.array(["1759-04-01"], "M8[ns]"))
    assert_close(late.P, result.P[-1:] + 36524)
    years = on(pd.date_range("2259", periods=3, freq="YS", unit="ns"))
    assert list(km.filter(WALK, years).forecast(3).to_pandas().index.year) == [2262, 2263, 2264]
    with pytest.raises(ValueError, match="past the range of times"):
        km.filter(WALK, years).forecast(1, t=[1e15])


def test_calendars_and_zones_need_no_pandas():
    program = """
import datetime, sys, zoneinfo, kalmite as km
oslo = zoneinfo.ZoneInfo("Europe/Oslo")
t = [datetime.datetime(2025, 3, day, tzinfo=oslo) for day in (27, 28, 29)]
ahead = km.filter(km.Model.random_walk(1, 0), [0, 0, 0], t=t, unit="h").forecast(2)
print(ahead.P.ravel().tolist(), "pandas" in sys.modules)
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said == "[24.0, 47.0] False\n"


def test_a_forecast_time_has_a_zone_if_the_data_do():
    zoned, naive = (km.filter(WALK, on(t), t=t, unit="D") for t in (PAST, PAST.tz_localize(None)))
    for result, t in (zoned, NEXT.tz_localize(None)), (naive, NEXT):
        with pytest.raises(ValueError, match="time zone"):
            result.forecast(3, t=t)
    assert zoned.forecast(3, t=NEXT.tz_convert("UTC")).to_pandas().index.equals(NEXT)
    with pytest.raises(ValueError, match="must not mix"):
        km.filter(WALK, [1, 2], t=[datetime.datetime(2020, 1, 1), PAST[0]], unit="D")


def test_many_series_keep_their_labels():
    index = CALENDARS["one of many"]
    result = km.filter(WALK, [on(index[:4]).to_frame("level")] * 2)
    table = result.forecast(2).to_pandas()
    assert table.index.names == ["series", "site", "day"]
    assert table.loc[1, "level_mean"].index.equals(index[4:])
    own = km.filter(WALK, np.ones((2, 3, 1)), t=[[0, 1, 2], [0, 5, 10]])
    assert_close((own.forecast(1).forecast(1).P - own.P[:, -1:]).ravel(), [2, 10])


MINUTES = dates("2025-10-24 23:00", 3100, "min", tz="Europe/Oslo")  # the clocks go back on Sunday
NEW_YORK = dates("2025-02-27", 9000, "5min", tz="America/New_York")
UNEVEN = {
    "row 20: .* over 10 times": dates("2025-03-03", 60, "D", range(20, 30)),
    "row 2: .* run backwards, from 2025-03-08 to": pd.Index([None, *DAYS[::-1].astype(str)]),
    "row 240: .* over 10 times": EXCHANGE.delete(range(240, 252)),
    "row 1: .* run backwards": DAYS[::-1],
    "row 3: .* run backwards": pd.MultiIndex.from_product([["a", "b"], DAYS[:3]]),
    "row 2: .* run backwards, from 2025-03-05 to": pd.Index(DAYS[[0, 2, 1]].date),
    "row 1: .* run backwards, from 2025-03-08 to": DAYS[::-1].astype(str),
    "row 2: .* run backwards, from 2025-03-04": DAYS[[1, 0]].insert(1, pd.NaT),
    "row 4: .* over 10 times": DAYS[0] + pd.to_timedelta([0, 1, 2, 3, 14, 15], "D"),
    "row 3: .* over 10 times": pd.to_timedelta([0, 1, 2, 100, 101], "s"),
    "row 6: .* over 10 times": pd.period_range("2020", periods=20, freq="M").delete(range(6, 18)),
    "row 7: .* over 10 times": dates("2025-03-03", 30, "B", range(7, 22)),
    "row 5: .* over 10 times": dates("2025-03-07 19:00", 70, "h", range(5, 65)),
}
CALLS = {
    "filter": lambda z, **more: km.filter(WALK, z, **more).x,
    "smooth": lambda z, **more: km.smooth(WALK, z, **more).x,
    "log_likelihood": lambda z, **more: km.log_likelihood(WALK, z, **more),
    "nonlinear": lambda z, **more: km.filter(CURVED, z, **more).x,
    "nonlinear likelihood": lambda z, **more: km.log_likelihood(CURVED, z, **more),
    "many": lambda z, **more: km.filter(WALK, [pd.DataFrame(z)] * 2, **more).x,
}


@pytest.mark.parametrize("message", UNEVEN)
def test_time_labels_that_are_no_equal_steps_ask_for_t(message):
    z = on(UNEVEN[message])
    for call in CALLS.values():
        with pytest.raises(ValueError, match=message + ".* t=z.index .* t='rows'"):
            call(z)
        assert_close(call(z, t="rows"), call(z.to_numpy()))
    with pytest.raises(ValueError, match=message):
        km.fit(WALK, z)
    for form in km.ExponentialFilter(0.5), km.SteadyStateFilter(WALK):
        with pytest.raises(ValueError, match=message + ".*to_numpy"):
            form.run(z)


@pytest.mark.parametrize(
    "index",
    [
        DAYS[0] + pd.to_timedelta([0, 1, 2, 3, 13], "D"),
        HOURS[(HOURS.day_of_week < 5) & (HOURS.day != 12)],
        HOURS[(HOURS.day_of_week < 5) & (HOURS.day != 10)],
        MINUTES[MINUTES.day_of_week < 5],
        EXCHANGE.delete(range(240, 264)),
        NEW_YORK[(NEW_YORK + pd.Timedelta(hours=7)).day_of_week < 5].tz_convert("UTC"),
        DAYS[[0, 0, 0]],
        DAYS[:0],
        pd.DatetimeIndex([None, None]),
        pd.Index([5, 1, 900]),
        pd.Index(["2025-01-02", "2025-01-01", "total"]),
    ],
)
def test_other_labels_pass(index):
    ahead = km.filter(WALK, on(index)).forecast(2)
    assert_close(ahead.to_pandas(), km.filter(WALK, on(index).to_numpy()).forecast(2).to_pandas())


def test_fit_takes_rows_as_equal_steps():
    z = pd.Series(WALK.simulate(60, 1)[1][:, 0], dates("2025", 60, "D")[::-1])
    assert_close(km.fit(WALK, z, t="rows").parameters, km.fit(WALK, z.to_numpy()).parameters)
    with pytest.raises(ValueError, match="times or 'rows', got 'index'"):
        km.fit(WALK, z, t="index")
    with pytest.raises(ValueError, match="unit was given without times"):
        km.fit(WALK, z, t="rows", unit="D")


@pytest.mark.parametrize("name", ["u", "F", "Q", "B", "H", "R", "t"])
def test_rows_in_another_order_are_refused(name):
    z, values = on(DAYS), pd.Series(np.arange(1.0, 7), DAYS)
    for other in values[::-1], values.shift(1, "D"), values.reset_index(drop=True).to_frame():
        for call in *CALLS.values(), lambda z, **more: km.fit(WALK, z, **more):
            with pytest.raises(ValueError, match=f"row 0: .*{name} has"):
                call(z, **{name: other})


def test_rows_with_the_same_labels_pass():
    z, R = on(PAST), on(PAST) + 2
    want = km.filter(WALK, z.to_numpy(), R=R.to_numpy()).x
    for same in R, R.tz_convert("UTC"), R.set_axis(PAST.as_unit("s")), R.to_numpy():
        assert_close(km.filter(WALK, z, R=same).x, want)
    assert_close(km.filter(WALK, z, R=pd.Series([3])).x, km.filter(WALK, z, R=3).x)


def test_other_disagreements():
    z, R = on(DAYS), on(DAYS) + 2
    with pytest.raises(ValueError, match=r"R has the label .* but Q has"):
        km.filter(WALK, z.to_numpy(), Q=R, R=R[::-1])
    with pytest.raises(ValueError, match="labels of z in another order"):
        km.filter(WALK, z[::-1], t=DAYS, unit="D")
    with pytest.raises(ValueError, match="r has the label"):
        km.ScalarKalmanFilter(1, 1).run(z, r=R[::-1])
    with pytest.raises(ValueError, match="u has the label"):
        km.SteadyStateFilter(km.Model(1, 1, 1, 1, B=1)).run(z, R[::-1])


def test_columns_in_another_order_are_refused():
    z = pd.DataFrame({"east": on(DAYS), "north": 1.0})
    R, turned = z.abs() + 1, z[["north", "east"]]
    for arguments in (
        {"z": z, "R": turned.abs()},
        {"z": z, "R": [turned.cov()]},
        {"z": [z, turned]},
        {"z": [z.iloc[0], turned.iloc[1]]},
    ):
        with pytest.raises(ValueError, match=r"\['north', 'east'\], but z has \['east', 'north'\]"):
            km.filter(W, **arguments)
    assert_close(km.filter(W, z, R=R.add_suffix(" var")).x, km.filter(W, z, R=R.to_numpy()).x)


def test_the_regressors_of_a_forecast_must_be_its_own():
    X = pd.DataFrame({"one": 1.0, "x": np.arange(14.0) ** 2}, dates("2025-06-18", 15, "B", [12]))
    model, z = km.Model(np.eye(2), [1, 0], 0, 1), 3 + 2 * X.x
    past = km.filter(model, z[:11], H=X[:11])
    ahead = past.forecast(3, H=X[11:]).to_pandas()  # they know that 4 July is a holiday
    assert ahead.index.equals(X.index[11:])
    assert_close(ahead.x_mean, z[11:], 1e-9)
    assert_close(past.forecast(3, H=X[11:].reset_index(drop=True)).z_mean, z[11:], 1e-9)
    for H in X[:3], X[:10:-1], X[11:].shift(40, "B"):
        with pytest.raises(ValueError, match="but the forecast's rows are 2025-07-03"):
            past.forecast(3, H=H)
    with pytest.raises(ValueError, match="same order"):
        past.forecast(3, H=X[11:][["x", "one"]])


class Stored:
    """Like a variable of a netCDF file."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


HOLDERS = {
    "masked": lambda array: array,
    "__array__": Stored,
    "dask": lambda array: da.from_array(array, chunks=2, asarray=False),
    "list": list,
    "list of arrays": lambda array: list(array[:, None]),
    "deque of __array__": lambda array: collections.deque(map(Stored, array[:, None])),
    "objects": lambda array: array.astype(object),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_masks_count_in_any_container(holder):
    hold, want = HOLDERS[holder], [1, None, 3]
    z = hold(np.ma.masked_equal([1, 2, 3], 2))
    assert_close(km.filter(WALK, z).x, km.filter(WALK, want).x)
    assert_close(km.ExponentialFilter(0.5).run(z), km.ExponentialFilter(0.5).run(want))
    bank = km.Bank(WALK)
    bank.add([0, 0, 0], np.inf)
    bank.update(z)
    assert_close(bank.x[:, 0], [1, 0, 3])
    with pytest.raises(ValueError, match="ids must be whole"):
        bank.remove(z)
    for dtype, unit in (int, None), ("M8[s]", "s"):
        t = np.ma.array(np.array([1, 2, 3]).astype(dtype), mask=[0, 1, 0])
        with pytest.raises(ValueError, match="row 1: t must be a time, got a masked entry"):
            km.filter(WALK, [1, 2, 3], t=hold(t), unit=unit)


def test_whole_times_keep_their_digits_in_any_container(tmp_path):
    steps = np.array([0, 1, 4])
    mapped = np.memmap(tmp_path / "t", np.int64, "w+", shape=3)
    mapped[:] = ticks = steps + 2**60
    want = km.filter(CT, [1, 2, 3], t=steps).x
    held = np.ma.array(ticks), Stored(ticks), pd.array(ticks)
    for t in mapped, *held, ticks.astype(">i8"), ticks.astype(object):
        assert_close(km.filter(CT, [1, 2, 3], t=t).x, want)
    for dtype in ">M8[ns]", ">m8[ns]":
        assert_close(km.filter(CT, [1, 2, 3], t=ticks.astype(dtype), unit="ns").x, want)


def test_results_and_forecasts_pickle_with_their_calendar():
    ahead = pickle.loads(pickle.dumps(km.filter(WALK, on(PAST)).forecast(1)))
    assert list(ahead.forecast(2).to_pandas().index) == list(NEXT[1:])


def test_results_that_an_earlier_release_pickled():
    """They are `filter(WALK, [1, 2, 3], t=[0, 2, 4])`, the same with no t, and their forecasts."""
    path = Path(__file__).parents[1] / "stored" / "0.1.0-results.pickle"
    timed, timed_ahead, plain, plain_ahead = pickle.loads(path.read_bytes())
    assert_close(timed.forecast(2).P, km.filter(WALK, [1, 2, 3], t=[0, 2, 4]).forecast(2).P)
    labels = [
        [*result.to_pandas().index, *result.forecast(1).to_pandas().index]
        for result in (timed, timed_ahead, plain, plain_ahead)
    ]
    assert labels == [[0, 2, 4, 6], [5, 6, 7], [0, 1, 2, 3], [3, 4, 5]]
