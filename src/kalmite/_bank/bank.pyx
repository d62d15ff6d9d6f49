"""Many filters of one model, stepped together. __init__.py lists the parts."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject_GenericSetAttr
from libc.math cimport INFINITY, NAN, isnan
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from kalmite._base.inputs cimport (
    Entry, all_finite, as_covariance, as_vector, at, data_of, fail, floats, frozen, is_clean,
    left_out, may_have_labels, new_array,
)
from kalmite._base.lock cimport Lock, acquire, unlock
from kalmite._base.memory cimport allocate, release
from kalmite._engine.core cimport (
    Arguments, Factors, FilterBatch, Source, load_belief, save_belief, set_P,
)
from kalmite._engine.filter cimport Given
from kalmite._engine.step cimport advance, load_linear, step_cost
from kalmite._isa.pack cimport Ellipsoid, P_at, Pack, copy_lane, lowest_at, state_size, unpack_P
from kalmite._isa.table cimport INFINITE_Z, NOT_FINITE, OK, Components, Status, Step
from kalmite.kernels.linalg cimport dot
from kalmite.kernels.target cimport LIMIT

import copy
from contextlib import suppress

import numpy as np

from kalmite import _storage
from kalmite._bank.arguments import as_rows, by_gaps, first_row, whole_numbers
from kalmite._base.inputs import as_floats
from kalmite._base.threads import checked_threads, plan, share
from kalmite._labels.alignment import check_alignment, tables_of
from kalmite._model import require_model

cnp.import_array()

include "tracks.pxi"
include "workers.pxi"


cdef class Bank:
    """Many Kalman filters of one model, called tracks, which come and go.

    The first axis of every array is the track. Rows follow the `ids` given, or else `Bank.ids`.
    A plain scalar applies to all tracks, and so does a first axis of 1, as in ``R=R[None]``.
    A call that fails leaves the whole bank unchanged.

    Parameters
    ----------
    model : Model
    threads : int, optional
        How many threads a large call uses. By default, all the cores that it can keep busy.

    Examples
    --------
    >>> import kalmite as km
    >>> bank = km.Bank(km.Model.random_walk(q=1.0, r=2.0, P0=1.0))
    >>> bank.add([[0.0], [10.0]])
    array([1, 2])
    >>> bank.predict()
    >>> bank.distance([[12.0]])
    array([[36.],
           [ 1.]])
    >>> bank.update([[12.0]], ids=[2])
    >>> bank.x
    array([[ 0.],
           [11.]])
    """

    cdef readonly object model
    cdef BankWorkers workers
    cdef Lock lock
    cdef object __weakref__

    def __cinit__(self):
        self.lock = Lock()

    def __init__(self, model, *, threads=None):
        replace(self, model, new_workers(model, threads))

    def add(self, x0, P0=None):
        """Start a track at each row of `x0`, (tracks, n), and return their ids.

        `P0` is a scalar for all, or has a variance, diagonal or matrix for each track; ``inf``
        marks a state as unknown. Left out, it is the model's. Ids are never used again.
        """
        cdef Entry x, P
        cdef BankWorkers workers = ready(self)
        cdef int n = workers.filters.pack.n
        if may_have_labels(x0) and may_have_labels(P0):
            check_alignment(tables_of({"x0": x0, "P0": P0}))
        x0 = as_table(x0, "x0", n, -1)
        cdef Py_ssize_t count = len(x0)
        as_vector(x0, "x0", n, count, &x)
        if P0 is None and count and self.model.P0 is None:
            raise ValueError(
                "x0 was given without P0, and the model has none: give P0, the variance of x0, or "
                "P0=inf if nothing is known"
            )
        variances = floats(self.model._start(x0, None)[1] if P0 is None and count else P0, "P0")
        as_covariance(variances, "P0", n, -1 if P0 is None else count, &P)
        enter(self)
        try:
            return workers.add(x, P, count)
        finally:
            leave(self, workers)

    def remove(self, ids):
        """End these tracks. The others keep their ids and their order."""
        if ids is None:
            raise TypeError("ids must be whole numbers, got None: to remove all, pass bank.ids")
        ids = as_ids(ids)
        cdef BankWorkers workers = enter(self)
        try:
            workers.tracks.remove(ids)
        finally:
            leave(self, workers)

    def predict(self, u=None, *, ids=None, dt=None, Q=None):
        """Move all tracks, or those in `ids`, one step on.

        `u` is (tracks, k). `dt` is a scalar or (tracks,). `Q` is a scalar for all, or has a
        variance, diagonal or matrix for each track. Keywords hold for this call only.
        """
        step_tracks(self, True, None, ids, u, dt, Q, None)

    def update(self, z, ids=None, *, R=None):
        """Give all tracks, or those in `ids`, their row of `z`, (tracks, m). NaN marks a gap.

        `R` is a scalar for all, or has a variance, diagonal or matrix for each track.
        """
        step_tracks(self, False, NAN if z is None else z, ids, None, None, None, R)

    def step(self, z, u=None, *, ids=None, dt=None, Q=None, R=None):
        """`predict`, then `update`, with the arguments of both, in one pass over the tracks."""
        step_tracks(self, True, NAN if z is None else z, ids, u, dt, Q, R)

    def distance(self, z, ids=None, *, R=None):
        """The squared Mahalanobis distance of each detection from each track, (tracks, detections).

        It is the ``nis`` that the track would have on taking that row of `z`, (detections, m), so
        missing components and unknown states add nothing. `R` is as in `update`, by track.
        """
        cdef Entry R_entry
        cdef BankWorkers workers = ready(self)
        cdef int m = workers.filters.pack.m
        if may_have_labels(z) or may_have_labels(R):  # z is by detection, and R by track
            check_alignment(tables_of({"z": z, "ids": ids, "R": R}), ("ids", "R"))
        z, ids, R = as_table(z, "z", m, -1), as_ids(ids), floats(R, "R")
        groups = None
        if not all_finite(data_of(z), len(z) * m):
            if np.isinf(z).any():
                fail(INFINITE_Z, "z", first_row(np.isinf(z)))
            groups = by_gaps(z)
        enter(self)
        try:
            as_covariance(R, "R", m, workers.tracks.select(ids), &R_entry)
            out = new_array(2, workers.tracks.row_count, len(z))
            if groups is None and len(z):
                workers.measure(z, R_entry, out)
            for columns in groups or ():
                part = new_array(2, len(out), len(columns))
                workers.measure(z[columns], R_entry, part)
                out[:, columns] = part
            return out
        finally:
            leave(self, workers)

    @property
    def ids(self):
        """The tracks' ids, which ascend."""
        cdef BankWorkers workers = enter(self)
        try:
            workers.tracks.select(None)
            return workers.tracks.selected_ids()
        finally:
            leave(self, workers)

    @property
    def x(self):
        """The estimates, (tracks, n). Assign a whole new array to change them."""
        cdef Py_ssize_t slot, row
        cdef BankWorkers workers = enter(self)
        cdef Tracks tracks = workers.tracks
        cdef int n = workers.filters.pack.n
        try:
            x = new_array(2, tracks.select(None), n)
            for slot in range(tracks.used):
                row = tracks.rows[slot]
                if row >= 0:
                    copy_lane(n, lane_of(tracks, tracks.now, slot), tracks.width,
                              data_of(x) + row * n, 1)
            return frozen(x)
        finally:
            leave(self, workers)

    @x.setter
    def x(self, value):
        cdef Py_ssize_t slot
        cdef Entry x
        cdef BankWorkers workers = ready(self)
        cdef Tracks tracks = workers.tracks
        cdef int n = workers.filters.pack.n
        value = as_floats(value, "x")
        enter(self)
        try:
            value = as_table(value, "x", n, tracks.select(None))
            as_vector(value, "x", n, tracks.count, &x)
            if not all_finite(x.data, tracks.count * x.size):
                fail(NOT_FINITE, "x", first_row(~np.isfinite(value)))
            for slot in range(tracks.used):
                if tracks.rows[slot] >= 0:
                    copy_lane(n, at(x, tracks.rows[slot]).data, 1,
                              lane_of(tracks, tracks.now, slot), tracks.width)
        finally:
            leave(self, workers)

    @property
    def P(self):
        """Their covariances, (tracks, n, n), with ``inf`` for states that are still unknown."""
        cdef Py_ssize_t slot, row
        cdef BankWorkers workers = enter(self)
        cdef Tracks tracks = workers.tracks
        cdef int n = workers.filters.pack.n
        cdef cnp.npy_intp[3] shape = [tracks.count, n, n]
        try:
            tracks.select(None)
            P = cnp.PyArray_SimpleNew(3, shape, cnp.NPY_DOUBLE)
            for slot in range(tracks.used):
                row = tracks.rows[slot]
                if row >= 0:
                    unpack_P(n, lane_of(tracks, tracks.now, slot), tracks.width, n,
                             data_of(P) + row * n * n)
            return frozen(P)
        finally:
            leave(self, workers)

    @P.setter
    def P(self, value):
        cdef Entry P
        value = floats(NAN if value is None else value, "P")
        cdef BankWorkers workers = enter(self)
        try:
            as_covariance(value, "P", workers.filters.pack.n, workers.tracks.select(None), &P)
            workers.set_P(P)
        finally:
            leave(self, workers)

    def __len__(self):
        cdef BankWorkers workers = enter(self)
        cdef int count = workers.tracks.count
        leave(self, workers)
        return count

    def __setattr__(self, name, value):
        if name in ("F", "Q", "B", "H", "R", "dt"):
            raise AttributeError(
                f"a bank has no {name} to set: pass dt=, Q= or R= for one call, or add the tracks "
                f"to a bank of another model, as in Bank(bank.model.replace(R=4.0))"
            )
        PyObject_GenericSetAttr(self, name, value)

    def __repr__(self):
        return f"<{type(self).__name__} of {len(self)} tracks>"

    def copy(self):
        """An independent bank that continues exactly as this one would."""
        return copy.copy(self)

    def __reduce__(self):
        cdef BankWorkers workers = enter(self)
        try:
            tracks = workers.tracks.save(workers.filters)
        finally:
            leave(self, workers)
        return _storage.pack(self, model=self.model, threads=workers.threads, **tracks)

    def __setstate__(self, state):
        saved = _storage.unpack(self, state)
        cdef BankWorkers workers = new_workers(saved["model"], saved["threads"])
        workers.tracks.load(saved, workers.filters)
        replace(self, saved["model"], workers)


cdef BankWorkers new_workers(model, threads):
    require_model(model, "a bank steps its tracks in vector lanes, where Python functions cannot "
                         "run, so keep an ExtendedKalmanFilter for each track")
    return BankWorkers(model, checked_threads(threads))


cdef int replace(Bank bank, model, BankWorkers workers) except -1:
    with cython.critical_section(bank):
        bank.model, bank.workers = model, workers
    return 0


cdef inline BankWorkers ready(Bank bank):
    with cython.critical_section(bank):
        workers = bank.workers
    if workers is None:
        raise ValueError("this bank has no model: Bank.__init__ was never called")
    return workers


cdef inline BankWorkers enter(Bank bank):
    """Take the bank's lock, until `leave`. Convert the arguments first: that may run any code."""
    cdef BankWorkers workers = ready(bank)
    acquire(bank.lock, "this bank is in the middle of another call on the same thread")
    if bank.lock.abandoned:
        bank.lock.abandoned = False
        drop_call(workers)
    return workers


cdef inline void leave(Bank bank, BankWorkers workers) noexcept:
    workers.tracks.unselect()
    unlock(bank.lock)


cdef int drop_call(BankWorkers workers) except -1:
    """Forget a call that a fork cut short. It has changed no track, but its batches are in use."""
    cdef BankWorkers fresh = BankWorkers(workers.model, workers.threads)
    workers.tracks.unselect()
    workers.filters, workers.batches = fresh.filters, fresh.batches
    return 0


cdef int step_tracks(Bank bank, bint moves, z, ids, u, dt, Q, R) except -1:
    """Predict if `moves`, and update unless z is None."""
    cdef Arguments given
    cdef Entry z_entry = left_out()
    cdef Entry R_entry = left_out()
    cdef Py_ssize_t count
    cdef bint alone = ids is None and u is None and dt is None and Q is None and R is None
    if may_have_labels(z) or (not alone and may_have_labels(ids) + may_have_labels(u)
                              + may_have_labels(dt) + may_have_labels(Q) + may_have_labels(R) > 1):
        check_alignment(tables_of({"z": z, "ids": ids, "u": u, "dt": dt, "Q": Q, "R": R}))
    if not is_clean(z):
        z = floats(z, "z")
    if not alone:
        ids, u, dt = as_ids(ids), floats(u, "u"), floats(dt, "dt")
        Q, R = floats(Q, "Q"), floats(R, "R")
    cdef BankWorkers workers = enter(bank)
    cdef int m = workers.filters.pack.m
    try:
        count = workers.tracks.select(ids)
        if moves:
            workers.filters.source.describe(dt, None, Q, None, 0.0 if is_empty(u, count) else u,
                                            count, &given)
        if z is not None:
            z = as_table(z, "z", m, count)
            if not count:  # idle lanes read the first row, so there has to be one
                z = floats([[NAN] * m], "z")
            z_entry = Entry(data_of(z), m, m)
            as_covariance(R, "R", m, count, &R_entry)
        return workers.step(&given if moves else NULL, z_entry, R_entry)
    finally:
        leave(bank, workers)


cdef inline bint is_empty(u, Py_ssize_t count) noexcept:
    return count == 0 and is_clean(u) and cnp.PyArray_SIZE(<cnp.ndarray>u) == 0


cdef inline object as_table(value, str name, int width, Py_ssize_t rows):
    """`value` as a clean array of `rows` by `width`. For any number of rows, pass -1."""
    cdef cnp.npy_intp *shape
    if is_clean(value) and cnp.PyArray_NDIM(<cnp.ndarray>value) == 2:
        shape = cnp.PyArray_DIMS(<cnp.ndarray>value)
        if shape[1] == width and (rows < 0 or shape[0] == rows):
            return value
    return as_rows(as_floats(value, name), name, width, rows)
