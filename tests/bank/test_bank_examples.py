"""The box tracker follows its objects, and a cluster smooths as one process does."""

import os

import numpy as np
import pytest
from checks import assert_close

import kalmite as km


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_box_tracker_keeps_one_track_for_each_object(seed):
    import box_tracker

    objects = box_tracker.track(seed)[2]
    assert box_tracker.OBJECTS <= len(objects) <= box_tracker.OBJECTS + 1
    assert box_tracker.purity(objects) > 0.99


def test_two_worker_processes_smooth_a_fleet():
    distributed = pytest.importorskip("distributed")
    import dask.array as da
    import dask_fleet

    z = dask_fleet.drive(range(21))[..., 2:]
    smoothed = dask_fleet.smooth_fleet(dask_fleet.MODEL, da.from_array(z, chunks=(5, 100, 1)))
    with dask_fleet.local_cluster() as cluster, distributed.Client(cluster) as client:
        workers = client.run(os.getpid)
        x = smoothed.compute()
    assert all(address.startswith("tcp://127.0.0.1:") for address in workers)
    assert len(set(workers.values()) - {os.getpid()}) == 2
    assert smoothed.shape == x.shape
    assert_close(x, np.array([km.smooth(dask_fleet.MODEL, one).x for one in z]), 1e-10)
