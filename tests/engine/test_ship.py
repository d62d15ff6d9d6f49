"""Seeded parts of the accuracy tables in bench/ship.py."""

import runpy
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(scope="module")
def bench():
    return runpy.run_path(str(Path(__file__).parents[2] / "bench/ship.py"))


def test_ships_are_tracked_as_well_as_by_bayes(bench):
    scores = bench["ship_scores"](range(200), ours=bench["student"], plain=bench["plain"])
    ours = scores["ours"]
    assert ours["RMS error over Bayes's"] <= 1.10
    assert ours["median distance from Bayes"] <= 0.35
    assert ours["coverage, %"] >= 89
    assert ours["diverged, %"] == 0
    assert ours["median error over the bound"] <= 0.85
    assert scores["plain"]["diverged, %"] > 50


def test_the_examples_grid_agrees_with_the_exact_posterior(bench):
    voyage = bench["example"].voyage(0)
    x, P = bench["bayes"](*voyage)
    found, _ = bench["on_grid"](bench["grid"](2))(*voyage)
    np.testing.assert_array_less(np.abs(found - x), 0.2 * np.sqrt(np.diag(P)))


@pytest.mark.parametrize(
    ("case", "plain", "gated"),
    [
        ("clean", 0.60, 0.61),
        ("5% outliers", 3.66, 0.63),
        ("jump of 5", 0.85, 1.16),
        ("jump of 20", 2.46, 4.06),
        ("after that jump", 0.80, 0.61),
    ],
)
def test_the_gates_table(bench, case, plain, gated):
    assert bench["gate_errors"](case, 300) == pytest.approx(plain, rel=0.04)
    assert bench["gate_errors"](case, 300, gate=0.999) == pytest.approx(gated, rel=0.04)
