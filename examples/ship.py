"""A ship sails along a coast, and flashes a lamp in random directions.

Only where each flash hits the shore is known, so the measurements are Cauchy distributed: their
centre is the ship's position along the coast, and their scale is its distance out. They have no
mean, and a plain Kalman filter is thrown off by them. Bayes on a grid is right but slow.
"""

import time

import numpy as np

import kalmite as km

FLASHES = 200
SEED = 14
# The state is the position along the coast, the logarithm of the distance out, and the speed.
MODEL = km.Model(
    F=[[1, 0, 1], [0, 1, 0], [0, 0, 1]],
    H=[1, 0, 0],
    Q=0,
    R=1,
    x0=[0, np.log(30), 0],
    P0=np.square([1000, 2, 70]),
)


def track(flashes):
    return km.filter(MODEL, flashes, predict_first=False, noise=km.StudentT(1, log_scale=1))


def voyage(seed):
    """A random ship's true states, and its flashes."""
    rng = np.random.default_rng(seed)
    start = rng.uniform([-100, np.log(10), -20], [100, np.log(100), 20])
    states = start + np.outer(np.arange(FLASHES), [start[2], 0, 0])
    bearings = rng.uniform(-np.pi / 2, np.pi / 2, FLASHES)
    return states, states[:, 0] + np.exp(states[:, 1]) * np.tan(bearings)


def grid_bayes(flashes, starts, logs, speeds):
    """The posterior of the first state on a grid, with the axes (log, start, speed)."""
    offsets = [axis - mean for axis, mean in zip((starts, logs, speeds), MODEL.x0, strict=True)]
    priors = [np.exp(-0.5 * d**2 / v) for d, v in zip(offsets, np.diag(MODEL.P0), strict=True)]
    density = np.einsum("s,l,v->lsv", *priors)
    squares = np.exp(2 * logs)[:, None, None]
    work, log_factor = np.empty_like(density), len(flashes) * logs
    for step, flash in enumerate(flashes):
        density /= np.add((flash - starts[:, None] - step * speeds) ** 2, squares, out=work)
        if step % 10 == 9:  # keep each slice within the range of float64
            peaks = density.max(axis=(1, 2), keepdims=True)
            density /= peaks
            log_factor += np.log(peaks.ravel())
    density *= np.exp(log_factor - log_factor.max())[:, None, None]
    return density / density.sum()


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def ellipse(x, P):
    """The 95% region of position and distance. It is an ellipse in the logarithm of distance."""
    turn = np.linspace(0, 2 * np.pi, 200)
    edge = x[:2, None] + 2.448 * np.linalg.cholesky(P[:2, :2]) @ [np.cos(turn), np.sin(turn)]
    return edge[0], np.exp(edge[1])


def draw_voyage(axes, states, flashes, result):
    along, out = states[:, 0], np.exp(states[:, 1])
    axes.axhspan(-14, 0, color="#e6d7b4", lw=0)
    for k in range(FLASHES):
        axes.plot([along[k], flashes[k]], [out[k], 0], color="#e8a013", lw=0.5, alpha=0.3)
    axes.plot(flashes, 0 * flashes, "|", color="#96630a", ms=7, label="flashes on the shore")
    axes.plot(along, out, color="#1c2530", lw=2, label="the ship")
    axes.plot(result.x[:, 0], np.exp(result.x[:, 1]), color="#0b63b6", lw=1.2, label="kalmite")
    for k in 19, 39, 59, 79, 99, 119, 139, 159, 179, 199:
        labels = ("predicted, 95%", "updated, 95%") if k == 19 else (None, None)
        predicted = ellipse(result.x_prior[k], result.P_prior[k])
        updated = ellipse(result.x[k], result.P[k])
        axes.plot(*predicted, "--", color="#c2402e", lw=1, label=labels[0])
        axes.fill(*updated, fc="#0b63b626", ec="#0b63b6", lw=1, label=labels[1])
        top = max(predicted[1].max(), updated[1].max())
        axes.text(result.x[k, 0], top + 1, k + 1, ha="center", color="#0b63b6")
    axes.set(xlim=(along.min() - 130, along.max() + 90), ylim=(-4, 2.5 * out[0]))
    axes.set(xlabel="along the coast", ylabel="distance out", facecolor="#f1f7fc")
    axes.legend(loc="upper right", ncols=3, frameon=False)


def draw_posterior(axes, truth, result, posterior, starts, logs, speeds):
    # Each cell's ship has sailed on; spread its mass over the width of a cell.
    ends = np.add.outer(starts, (FLASHES - 1) * speeds).ravel()
    places = truth[0] + np.linspace(-5, 5, 61) * result.std[-1, 0]
    shares = np.maximum(1 - np.abs(ends[:, None] - places) / (starts[1] - starts[0]), 0)
    density = posterior.reshape(len(logs), -1) @ shares
    ranked = np.sort(density.ravel())
    level = ranked[np.searchsorted(np.cumsum(ranked), 0.05 * ranked.sum())]
    shades = np.linspace(0.02, 1, 9) * density.max()
    axes.contourf(places, np.exp(logs), density, shades, cmap="Oranges", vmax=1.5 * shades[-1])
    axes.contour(places, np.exp(logs), density, [level], colors="#b4560a", linewidths=1.5)
    axes.plot([], [], color="#b4560a", label="grid Bayes, 95%")
    along, out = ellipse(result.x[-1], result.P[-1])
    axes.plot(along, out, color="#0b63b6", lw=2, label="kalmite, 95%")
    axes.plot(truth[0], np.exp(truth[1]), "*", color="#1c2530", ms=12, label="the ship")
    axes.set(xlim=(along.min() - 6, along.max() + 6), ylim=(0.9 * out.min(), 1.18 * out.max()))
    axes.set(xlabel="along the coast")
    axes.legend(loc="upper right", frameon=False)


def main():
    import matplotlib.pyplot as plt

    states, flashes = voyage(SEED)
    result, ours = min((timed(track, flashes) for _ in range(5)), key=lambda run: run[1])
    # Fine enough to draw, and told the range that ships come from. The filter's prior is wider.
    grid = np.arange(-130, 130, 2.0), np.arange(2, 5, 0.05), np.arange(-21, 21, 0.025)
    posterior, theirs = timed(grid_bayes, flashes, *grid)
    plain = km.filter(MODEL, flashes, predict_first=False, R=np.exp(2 * states[0, 1]))

    ends = np.add.outer(grid[0], (FLASHES - 1) * grid[2])
    print(f"true position  {states[-1, 0]:8.1f}")
    print(
        f"Student-t      {result.x[-1, 0]:8.1f} +- {result.std[-1, 0]:.1f} in {1e3 * ours:.2f} ms"
    )
    print(f"grid Bayes     {(posterior * ends).sum():8.1f} in {theirs:.1f} s")
    print(f"plain Kalman   {plain.x[-1, 0]:8.1f} +- {plain.std[-1, 0]:.1f}")

    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(11, 4.2), width_ratios=[2.3, 1], layout="constrained"
    )
    draw_voyage(left, states, flashes, result)
    draw_posterior(right, states[-1], result, posterior, *grid)
    left.set_title(
        f"A ship tracked from {FLASHES} random flashes in {1e3 * ours:.1f} ms", loc="left"
    )
    right.set_title(
        f"Bayes on {posterior.size / 1e6:.0f} million cells: {theirs:.1f} s", loc="left"
    )
    figure.savefig("ship.png", dpi=130)
    print("saved ship.png")


if __name__ == "__main__":
    main()
