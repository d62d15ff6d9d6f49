"""Nonlinear models in the plain NumPy that their users write, and helpers for them."""

import math
from math import cos, sin

import numpy as np

import kalmite as km


def wrapped(angle):
    return (angle + math.pi) % math.tau - math.pi


def rotated(angle, vector):
    return np.array([[cos(angle), -sin(angle)], [sin(angle), cos(angle)]]) @ vector


def drive(x, speed, turn, dt):
    """A wheeled robot's east, north and heading."""
    moved = np.zeros(3)
    moved[2] = wrapped(x[2] + turn * dt)
    if abs(turn) > 1e-6:
        chord = speed / turn * np.array([sin(turn * dt), 1 - cos(turn * dt)])
    else:
        chord = [speed * dt, 0]
    moved[:2] = x[:2] + rotated(x[2], chord)
    return moved


def sight(x, beacon):
    east, north = beacon - x[:2]
    return math.hypot(east, north), wrapped(math.atan2(north, east) - x[2])


CHARGES = np.linspace(0, 1, 9)
VOLTS = [3.0, 3.42, 3.58, 3.65, 3.73, 3.84, 3.95, 4.06, 4.2]


def discharge(x, amps, dt):
    """A cell's charge, and the voltage across its RC pair."""
    kept = np.exp(-dt / 30)
    used = amps * dt / 9000 * (1 if amps > 0 else 0.97)
    return [np.clip(x[0] - used, 0, 1), kept * x[1] + (1 - kept) * 0.015 * amps]


def terminal(x, amps, kelvin=298.0):
    ohms = np.polyval([0.02, -0.03, 0.035], x[0]) * math.exp(1500 / kelvin - 5)
    return np.interp(x[0], CHARGES, VOLTS) - x[1] - ohms * amps


def turn(x, dt=0.1):
    """East, north, speed, heading and its rate."""
    speed, heading, rate = x[2:]
    x[3] += rate * dt
    if abs(rate) < 1e-3:
        x[:2] += speed * dt * np.array([np.cos(heading), np.sin(heading)])
    else:
        x[0] += speed / rate * (np.sin(x[3]) - np.sin(heading))
        x[1] -= speed / rate * (np.cos(x[3]) - np.cos(heading))
    while abs(x[3]) > np.pi:
        x[3] -= math.copysign(2 * np.pi, x[3])
    return x


def radar(x):
    distance = max(np.linalg.norm(x[:2]), 1e-4)
    velocity = rotated(x[3], [x[2], 0])
    return np.r_[distance, np.arctan2(x[1], x[0]), x[:2] @ velocity / distance]


DRIVE = km.NonlinearModel(
    drive, sight, 1e-4, [0.02, 1e-3], [0, 0, 3], 0.01, state_angles=2, reading_angles=1
)
BATTERY = km.NonlinearModel(discharge, terminal, [1e-9, 1e-7], 2.5e-5, [0.8, 0], [1e-3, 1e-4])
TURN = km.NonlinearModel(
    turn, radar, [1e-4, 1e-4, 1e-2, 1e-5, 1e-3], [0.1, 1e-3, 0.1], [40, 15, 5, 0.5, 0.3],
    [0.25, 0.25, 1, 0.1, 0.04], state_angles=3, reading_angles=1,
)  # fmt: skip

# Each model, the shapes of its inputs, and those of f and of h at step k.
ROBOTS = {
    "drive": (
        DRIVE,
        {"beacon": 2},
        lambda k: {"speed": 0.3, "turn": 0.4 * (k // 20 % 2), "dt": 0.1},
        lambda k: {"beacon": np.array([[2.0, 1], [-1.5, 3], [4, -5]])[k % 3]},
    ),
    "battery": (
        BATTERY,
        {},
        lambda k: {"amps": [2.5, -1.0, 5.0][k // 10 % 3], "dt": 5.0},
        lambda k: {"amps": [2.5, -1.0, 5.0][k // 10 % 3]},
    ),
    "turn": (TURN, {}, lambda k: {}, lambda k: {}),
}


def journey(name, steps, seed=0):
    """Each step's measurement and keywords."""
    model, _, for_f, for_h = ROBOTS[name]
    rng, x, rows = np.random.default_rng(seed), model.x0, []
    for k in range(steps):
        x = rng.multivariate_normal(model.f(x.copy(), **for_f(k)), model.Q)
        z = rng.multivariate_normal(np.ravel(model.h(x, **for_h(k))), np.atleast_2d(model.R))
        rows.append((z, for_f(k) | for_h(k)))
    return rows
