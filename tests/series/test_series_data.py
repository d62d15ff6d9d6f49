"""Real series, against the answers of KFAS, Stata, GAUSS, MATLAB and statsmodels."""

import json

import numpy as np
import pandas as pd
import pytest
from checks import assert_close

import kalmite as km

SETS = """building_height clark1989 diffuse_trend diffuse_var1 diffuse_var1_noise gps_car gps_walk
imu_tilt macro_missing macro_singular_R nile nile_diffuse robot_controls wpi_ar3""".split()  # noqa: SIM905

SUMMARIES = {
    "diag": lambda P: np.diagonal(P, axis1=1, axis2=2),
    "det": np.linalg.det,
    "sum": lambda P: P.sum(axis=(1, 2)),
}


def load(folder):
    spec, table = json.loads((folder / "model.json").read_text()), pd.read_csv(folder / "data.csv")
    constant, rows = {name: spec.get(name) for name in ("x0", "P0")}, {}
    for name in set("FQBHR") & spec.keys():
        entries = [
            [table[cell] if isinstance(cell, str) else np.full(len(table), cell) for cell in line]
            for line in spec[name]
        ]
        stack = np.array(entries, dtype=float).transpose(2, 0, 1)
        constant[name] = stack[-1]
        if (stack != stack[0]).any():
            rows[name] = stack
    if "controls" in spec:
        rows["u"] = table[spec["controls"]]
    return spec, table, km.Model(**constant), rows


@pytest.mark.parametrize("name", SETS)
def test_published_answers(data, name):
    spec, table, model, rows = load(data / name)
    z = table[spec["readings"]]
    filtered = km.filter(model, z, predict_first=False, **rows)
    smoothed = km.smooth(model, z, predict_first=False, **rows)
    stages = {
        "predicted": (filtered.x_prior, filtered.P_prior),
        "filtered": (filtered.x, filtered.P),
        "smoothed": (smoothed.x, smoothed.P),
    }
    for key, expected in spec["expected"].items():
        if key == "loglik":
            total = km.log_likelihood(model, z, predict_first=False, **rows)
            assert total == pytest.approx(expected["value"], abs=expected["atol"], rel=0)
            continue
        stage, kind, *summary = key.split("_")
        got = stages[stage][kind == "cov"]
        with np.errstate(invalid="ignore"):
            got = (SUMMARIES[summary[0]](got) if summary else got).reshape(len(z), -1)
        for column, values in zip(expected["columns"], got.T, strict=True):
            if column is not None:
                known = table[column].notna()
                np.testing.assert_allclose(
                    values[known], table[column][known], expected["rtol"], expected["atol"], False
                )


@pytest.mark.parametrize("name", ["gps_car", "gps_walk"])
def test_timestamps_stand_for_the_matrices(data, name):
    spec, table, model, rows = load(data / name)
    z = table[spec["readings"]]
    timed = km.Model.constant_velocity(spec["q"], 25, axes=2, P0=100)
    result = km.smooth(timed, z, t=pd.to_datetime(table["time"]), unit="s")
    want = km.smooth(model, z, predict_first=False, **rows)
    assert_close(result.x, want.x[:, [0, 2, 1, 3]], 1e-9)
