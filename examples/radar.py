"""Track an aircraft from a radar's range and bearing, with the EKF, the UKF and the smoother.

The aircraft passes due west of the radar, where the bearing jumps from pi to -pi.
"""

import numpy as np

import kalmite as km

RANGE_STD, BEARING_STD = 30.0, np.radians(2.0)
# East and north in metres, then their speeds. The radar stands at the origin and looks every 2 s.
MOTION = km.Model.constant_velocity(q=4.0, r=0.0, axes=2, dt=2.0, x0=[-4e3, 4e3, 10, -70], P0=0.0)


def radar(x):
    return np.array([np.hypot(x[0], x[1]), np.arctan2(x[1], x[0])])


MODEL = km.NonlinearModel(
    f=MOTION.F,
    h=radar,
    Q=MOTION.Q,
    R=[RANGE_STD**2, BEARING_STD**2],
    x0=[-3800, 4200, 0, 0],
    P0=[300.0**2, 300.0**2, 100.0**2, 100.0**2],
    reading_angles=[1],
)


def simulate(steps=60, seed=0):
    """The true states and the radar's measurements."""
    rng = np.random.default_rng(seed)
    x = MOTION.simulate(steps, rng)[0]
    return x, radar(x.T).T + rng.normal(size=(steps, 2)) * [RANGE_STD, BEARING_STD]


def main():
    import matplotlib.pyplot as plt

    x, z = simulate()
    ekf, ukf = km.ExtendedKalmanFilter(MODEL), km.UnscentedKalmanFilter(MODEL)
    tracks = {
        "measurements": z[:, :1] * np.column_stack([np.cos(z[:, 1]), np.sin(z[:, 1])]),
        "extended": np.array([ekf.step(row) for row in z]),
        "unscented": np.array([ukf.step(row) for row in z]),
        "smoothed": km.smooth(MODEL, z).x,
    }

    figure, (chart, errors) = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
    chart.plot(x[:, 0], x[:, 1], color="0.8", linewidth=5, label="truth")
    for (name, track), style in zip(tracks.items(), ["k.", "C0-", "C1--", "C2-"], strict=True):
        error = np.hypot(*(track[:, :2] - x[:, :2]).T)
        print(f"{name:>12}: RMS position error {np.sqrt(np.mean(error**2)):5.1f} m")
        chart.plot(track[:, 0], track[:, 1], style, markersize=3, label=name)
        errors.plot(2.0 * np.arange(1, len(z) + 1), error, style, markersize=3)
    chart.plot(0, 0, "k^", label="radar")
    chart.set(xlabel="east, m", ylabel="north, m")
    chart.axis("equal")
    chart.legend()
    errors.set(xlabel="time, s", ylabel="position error, m")
    figure.savefig("radar.png", dpi=110)


if __name__ == "__main__":
    main()
