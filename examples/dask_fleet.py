"""Smooth a fleet's position logs with Dask, a chunk of vehicles at a time.

This starts two workers on this computer. Give `Client` a scheduler's address to use a cluster.
"""

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
from dask.distributed import Client, LocalCluster

import kalmite as km

VEHICLES, ROWS, CHUNK = 400, 300, 50
MODEL = km.Model.constant_velocity(q=0.05, r=25.0, axes=2)


def drive(vehicles):
    """Each vehicle's true positions, then its fixes, with a tunnel. It stands in for files."""
    logs = np.empty((len(vehicles), ROWS, 4))
    for log, vehicle in zip(logs, vehicles, strict=True):
        x, z = MODEL.simulate(ROWS, seed=vehicle)
        z[140:170] = np.nan
        log[:] = np.c_[x[:, :2], z]
    return logs


def smooth_chunk(z, model):
    # Dask already keeps every core busy, so each task takes one thread.
    return km.smooth(model, z, covariance=False, threads=1).x


def smooth_fleet(model, z):
    """The smoothed states, (series, rows, n), of measurements in Dask, (series, rows, m)."""
    z = z.rechunk({1: -1, 2: -1})  # a chunk must hold whole series
    chunks = (*z.chunks[:2], len(model.F))
    return z.map_blocks(smooth_chunk, model, chunks=chunks, meta=np.empty((0, 0, 0)))


def local_cluster():
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def main():
    vehicles = da.arange(VEHICLES, chunks=CHUNK)
    logs = vehicles.map_blocks(drive, new_axis=(1, 2), chunks=(CHUNK, ROWS, 4), dtype=float)
    truth, fixes = logs[..., :2], logs[..., 2:]
    smoothed = smooth_fleet(MODEL, fixes)[..., :2]
    errors = [da.nanmean((path - truth) ** 2) ** 0.5 for path in (fixes, smoothed)]
    with local_cluster() as cluster, Client(cluster):
        before, after, z, x = da.compute(*errors, fixes[0], smoothed[0])
    print(f"{VEHICLES} vehicles: position error {before:.2f} m raw, {after:.2f} m smoothed")

    _, ax = plt.subplots(layout="constrained")
    ax.plot(*z.T, ".", color="0.6", label="fixes")
    ax.plot(*x.T, label="smoothed")
    ax.set(title="The first vehicle", xlabel="east (m)", ylabel="north (m)")
    ax.legend()
    plt.savefig("dask_fleet.png", dpi=110)


if __name__ == "__main__":
    main()
