"""A robot on a number line, tracked by five filters that each know a little more than the last."""

import matplotlib.pyplot as plt
import numpy as np

import kalmite as km

rng = np.random.default_rng(2)
SPEED = 0.5


def drive(steps, wobble):
    """The true positions, and measurements of them with variance 1."""
    truth = np.cumsum(SPEED + wobble * rng.normal(size=steps))
    return truth, truth + rng.normal(size=steps)


def exponential(kf, z, u=0.0):
    """One step, as (prediction, innovation, gain, estimate)."""
    prediction = kf.x + u
    estimate = kf.step(z, u)
    return prediction, kf.y, kf.gain, estimate


def pass_through():
    """Believe every measurement, noise and all."""
    truth, measurements = drive(40, wobble=0)
    kf = km.ExponentialFilter(gain=1, x0=0)
    return truth, measurements, [exponential(kf, z) for z in measurements]


def dead_reckoning(wobble=0.0):
    """Ignore the measurements: position += speed. Perfect, while the speed is."""
    truth, measurements = drive(40, wobble)
    kf = km.ExponentialFilter(gain=0, x0=0)
    return truth, measurements, [exponential(kf, z, SPEED) for z in measurements]


def noisy_dead_reckoning():
    """Every slip stays in the estimate for good."""
    return dead_reckoning(wobble=0.4)


def alpha_beta():
    """Learn the speed from the measurements. Gains this small learn slowly, and are very smooth."""
    truth, measurements = drive(1200, wobble=0)
    kf = km.AlphaBetaFilter(alpha=0.01, beta=0.0001, x0=0)
    rows = []
    for z in measurements:
        prediction = kf.x + kf.v * kf.dt
        estimate = kf.step(z)
        rows.append((prediction, kf.y, kf.alpha, estimate))
    return truth, measurements, rows


def scalar_kalman():
    """Parked at 2, but believed to be at 0. The gain starts high, and falls as doubt does."""
    truth = np.full(40, 2.0)
    measurements = truth + rng.normal(size=40)
    kf = km.ScalarKalmanFilter(q=0, r=1, x0=0, P0=10)
    rows = []
    for z in measurements:
        estimate = kf.step(z)
        rows.append((kf.x_prior, kf.y, kf.K, estimate))
    return truth, measurements, rows


def main():
    ladder = {
        "Pass-through": pass_through,
        "Dead reckoning": dead_reckoning,
        "Dead reckoning with a noisy speed": noisy_dead_reckoning,
        "Alpha-beta": alpha_beta,
        "Scalar Kalman filter": scalar_kalman,
    }
    figure, axes = plt.subplots(len(ladder), 3, figsize=(12, 12), layout="constrained")
    print("Each filter is: estimate = prediction + gain * innovation")
    for (name, rung), (position, error, gain) in zip(ladder.items(), axes, strict=True):
        truth, measurements, rows = rung()
        predictions, innovations, gains, estimates = np.transpose(rows)

        print(f"\n{name}. {rung.__doc__}")
        print("  step     truth  measurement  prediction  innovation   gain  estimate")
        for k in (0, 1, 2, len(rows) - 1):
            print(
                f"{k + 1:6} {truth[k]:9.2f} {measurements[k]:12.2f} {predictions[k]:11.2f} "
                f"{innovations[k]:11.2f} {gains[k]:6.3f} {estimates[k]:9.2f}"
            )

        position.plot(measurements, ".", color="0.7", label="measurement")
        position.plot(truth, "k", linewidth=1, label="truth")
        position.plot(predictions, "C1:", label="prediction")
        position.plot(estimates, "C0", label="estimate")
        position.set_title(name, loc="left", fontweight="bold")
        error.plot(innovations, ".", color="C2", markersize=4, label="innovation")
        error.plot(estimates - truth, "C0", label="estimate - truth")
        gain.plot(gains, "C3", label="gain")
        gain.set_ylim(-0.05, 1.05)
    for top, bottom in zip(axes[0], axes[-1], strict=True):
        top.legend()
        bottom.set_xlabel("step")
    figure.savefig("ladder.png", dpi=90)
    print("\nSaved ladder.png")


if __name__ == "__main__":
    main()
