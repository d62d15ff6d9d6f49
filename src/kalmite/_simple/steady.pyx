"""The filter with a constant gain, for any number of states."""

cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport NAN, isinf, isnan
from libc.string cimport memcpy

from kalmite._core.dispatch cimport table_for
from kalmite._core.dynamics cimport Change, Dynamics
from kalmite._core.inputs cimport (
    Entry, all_finite, as_matrix, as_reading, as_vector, data_of, fail, floats, frozen, is_clean,
    new_array,
)
from kalmite._core.memory cimport allocate, carve, release
from kalmite._core.snapshots cimport snapshot
from kalmite._core.table cimport INFINITE_READING, NOT_FINITE, OVERFLOW, padded
from kalmite._simple.gained cimport Constant, Loop, Rows

from importlib import import_module

import numpy as np

from kalmite import _storage
from kalmite._core import dispatch
from kalmite._core.inputs import as_floats
from kalmite._filter import KalmanFilter
from kalmite._model import require_model

cnp.import_array()

cdef enum:
    LONG_RUN = 50000  # multiplications that are worth releasing the GIL for


@cython.final
@cython.internal
cdef class Plan:
    """A model and a gain in the loop's layout. It never changes."""

    cdef Constant rule
    cdef Loop loop
    cdef Dynamics dynamics
    cdef object model, K
    cdef int stride
    cdef double *block

    def __cinit__(self, model, K):
        cdef Entry entry
        cdef int m, n
        self.dynamics, self.model = require_model(model)._dynamics, model
        m, n = model.H.shape
        K = as_floats(K, "K")
        as_matrix(K, "K", n, m, -1, &entry)
        self.K = frozen(K.reshape(n, m).copy())
        self.stride = padded(table_for(n), n)
        name = {width: name for name, width in dispatch.WIDTHS.items()}[table_for(n).width]
        module = import_module(f"kalmite._simple.constant_{name}")
        self.loop = <Loop>PyCapsule_GetPointer(module.table, "kalmite.loop")

        motion = model.F if model.B is None else np.hstack([model.F, model.B])
        with np.errstate(all="ignore"):
            corrected = (np.eye(n) - self.K @ model.H) @ motion
        rows = np.zeros((2 * (len(motion.T) + m), self.stride))
        rows[:, :n] = np.vstack([corrected.T, self.K.T, motion.T, model.H])
        if not all_finite(data_of(rows), rows.size):
            fail(NOT_FINITE, "K")
        self.block = allocate(rows.size)
        memcpy(self.block, data_of(rows), rows.nbytes)
        cdef double *cursor = self.block
        self.rule.n, self.rule.m, self.rule.controls = n, m, self.dynamics.controls
        self.rule.whole = carve(&cursor, rows.size // 2)
        self.rule.motion = carve(&cursor, motion.shape[1] * self.stride)
        self.rule.H = cursor

    def __dealloc__(self):
        release(self.block)

    cdef int add_controls(self, u, Py_ssize_t count, Rows *rows) except -1:
        cdef Change change
        rows.u, rows.onward = NULL, 0
        if u is not None or self.rule.controls:
            self.dynamics.describe(None, None, None, None, u, count, &change)
            rows.u, rows.onward = change.u.data, change.u.onward
        return 0

    cdef int blame(self, const Rows *rows, bint series) except -1:
        """Raise the error for the first row whose estimate is not finite."""
        cdef int i
        cdef Py_ssize_t row = 0
        while row + 1 < rows.count and all_finite(rows.out + row * self.rule.n, self.rule.n):
            row += 1
        where = f"row {row}: " if series else ""
        if not all_finite(rows.u + row * rows.onward, self.rule.controls):
            fail(NOT_FINITE, "u", where)
        for i in range(self.rule.m):
            if isinf(rows.z[row * self.rule.m + i]):
                fail(INFINITE_READING, NULL, where)
        return fail(OVERFLOW, NULL, where)

    cdef object advance(self, Rows rows, double *x, unknown, bint series, bint share):
        """Step x, which 3 rows of scratch follow. Returns the states that are still unknown.

        With `share`, other threads run meanwhile.
        """
        cdef Rows part = rows
        cdef Py_ssize_t done = 0
        cdef int n = self.rule.n
        while done < rows.count:
            part.z, part.u = rows.z + done * self.rule.m, rows.u + done * rows.onward
            part.out, part.count = rows.out + done * n, rows.count - done
            if unknown is not None:
                awaited = self.model.H[:, unknown].any(1) * 1.0
                part.count = rows_without(self.rule.m, data_of(awaited), &part)
            if not part.count:
                unknown = self.place(part, x, unknown, awaited != 0)
            elif share:
                with nogil:
                    self.loop(&self.rule, &part, x, x + self.stride)
            else:
                self.loop(&self.rule, &part, x, x + self.stride)
            if not all_finite(x, n):
                self.blame(&rows, series)
            done += max(part.count, 1)
        return unknown

    cdef object place(self, Rows row, double *x, unknown, awaited):
        """Step through one row, whose `awaited` readings set unknown states outright."""
        cdef int n = self.rule.n
        z = np.array([row.z[i] for i in range(self.rule.m)])
        familiar = np.where(awaited & ~np.isinf(z), NAN, z)
        row.z, row.count = data_of(familiar), 1
        self.loop(&self.rule, &row, x, x + self.stride)
        if not all_finite(x, n):
            return unknown
        prior = 0.0 if unknown.all() else [x[i] for i in range(n)]
        kf = KalmanFilter(self.model, prior, np.where(unknown, np.inf, 0.0))
        kf.update(np.where(awaited, z, NAN))
        placed = kf.x
        memcpy(x, data_of(placed), n * sizeof(double))
        memcpy(row.out, x, n * sizeof(double))
        return self.awaiting(unknown & ~self.model.H[~np.isnan(z)].any(0))

    cdef object awaiting(self, unknown):
        """`unknown`, or None if no reading could set any of those states."""
        return unknown if self.model.H[:, unknown].any() else None


cdef Py_ssize_t rows_without(int m, const double *awaited, const Rows *rows) noexcept:
    """How many rows come before the first that has an awaited reading."""
    cdef Py_ssize_t row
    cdef int i
    for row in range(rows.count):
        for i in range(m):
            if awaited[i] and not isnan(rows.z[row * m + i]):
                return row
    return rows.count


cdef class SteadyStateFilter:
    """The filter that a model settles to: ``x = F x + B u``, then ``x += K (z - H x)``.

    A missing component of z corrects nothing, and the others keep their gains.

    Parameters
    ----------
    model : Model
    x0 : (n,), optional
        The state before the first step, in place of the model's. If neither has an x0 and the
        model has no P0, each sensor's first reading sets the states that it sees.

    Examples
    --------
    >>> import kalmite as km
    >>> tracker = km.SteadyStateFilter(km.Model.constant_velocity(q=1.0, r=1.0, discrete=True))
    >>> tracker.K.round(3).tolist()
    [[0.75], [0.5]]
    >>> tracker.run([10.0, 14.0, None]).round(3).tolist()
    [[10.0, 0.0], [13.0, 2.0], [15.0, 2.0]]
    """

    cdef Plan plan
    cdef double *now  # x, then a spare x and its scratch
    cdef object unknown  # a mask of the states that wait for a first reading, or None
    cdef size_t version  # counts changes
    cdef list snapshots
    cdef object __weakref__

    def __init__(self, model, x0=None):
        start(self, model, require_model(model).steady_state().K, x0)

    def __dealloc__(self):
        release(self.now)

    @classmethod
    def _with_gain(cls, model, K):
        """For `simplify`, which also knows gains for blocks that have no steady state."""
        new = cls.__new__(cls)
        start(new, model, K, None)
        return new

    def step(self, z, u=None):
        """Take in a reading, of which components may be missing, and return the new x."""
        cdef Plan plan
        cdef Rows row
        cdef double *spare
        if not is_clean(z):
            z = floats(z, "z")
        if u is not None:
            u = floats(u, "u")
        with cython.critical_section(self):
            plan = ready(self)
            row.count, row.z = 1, as_reading(z, plan.rule.m)
            plan.add_controls(u, -1, &row)
            if self.unknown is None:
                spare = row.out = self.now + plan.stride
                memcpy(spare, self.now, plan.stride * sizeof(double))
                plan.loop(&plan.rule, &row, spare, spare + plan.stride)
                if not all_finite(spare, plan.rule.n):
                    plan.blame(&row, False)
                memcpy(self.now, spare, plan.stride * sizeof(double))
                self.version += 1
                return snapshot(self.snapshots, self.now, plan.rule.n)
        out = new_array(1, plan.rule.n, 0)
        row.out = data_of(out)
        transact(self, plan, &row, False)
        return out

    def run(self, z, u=None):
        """Step through the rows of z, (T, m), and of u, and return the estimates, (T, n)."""
        cdef Plan plan
        cdef Entry readings
        cdef Rows rows
        z, u = floats(z, "z"), floats(u, "u")
        plan = ready(self)
        if not (cnp.PyArray_Check(z) and cnp.PyArray_NDIM(z)):
            raise ValueError(f"z must have shape (T, {plan.rule.m}), got one number: use step")
        rows.count = len(z)
        if cnp.PyArray_NDIM(z) == 1 and plan.rule.m > 1 and np.isnan(z).all():
            z = np.full((rows.count, plan.rule.m), NAN)
        as_vector(z, "z", plan.rule.m, rows.count, &readings)
        plan.add_controls(u, rows.count, &rows)
        out = new_array(2, rows.count, plan.rule.n)
        rows.z, rows.out = readings.data, data_of(out)
        transact(self, plan, &rows, True)
        return out

    @property
    def model(self):
        """The model that the gain was found for."""
        return ready(self).model

    @property
    def K(self):
        """The gain, (n, m)."""
        return ready(self).K

    @property
    def x(self):
        """The estimate, (n,). Assign a whole new value to change it."""
        with cython.critical_section(self):
            x = new_array(1, ready(self).rule.n, 0)
            memcpy(data_of(x), self.now, self.plan.rule.n * sizeof(double))
        return frozen(x)

    @x.setter
    def x(self, value):
        install(self, ready(self), value, "x", None)

    def __repr__(self):
        return f"<{type(self).__name__} with x={self.x.tolist()}>"

    def copy(self):
        """An independent filter that continues exactly as this one would."""
        make, arguments, state = self.__reduce__()
        other = make(*arguments)
        other.__setstate__(state)
        return other

    def __reduce__(self):
        cdef Plan plan
        with cython.critical_section(self):
            plan, unknown = ready(self), self.unknown
            x = [self.now[i] for i in range(plan.rule.n)]
        unknown = [] if unknown is None else unknown.nonzero()[0].tolist()
        return _storage.pack(self, model=plan.model, K=plan.K, x=x, unknown=unknown)

    def __setstate__(self, state):
        saved = _storage.unpack(self, state)
        cdef Plan plan = Plan(saved["model"], saved["K"])
        unknown = np.isin(np.arange(plan.rule.n), saved["unknown"])
        install(self, plan, saved["x"], "x", plan.awaiting(unknown))


cdef inline Plan ready(SteadyStateFilter kf):
    if kf.plan is None:
        raise ValueError("this filter has no model: SteadyStateFilter.__init__ was never called")
    return kf.plan


cdef int start(SteadyStateFilter kf, model, K, x0) except -1:
    cdef Plan plan = Plan(model, K)
    if x0 is not None:
        return install(kf, plan, x0, "x0", None)
    if model.P0 is None:
        unknown = np.full(plan.rule.n, not model._has_x0)
    else:
        unknown = np.isinf(model.P0.diagonal())
    return install(kf, plan, model.x0, "x0", plan.awaiting(unknown))


cdef int install(SteadyStateFilter kf, Plan plan, x, str name, unknown) except -1:
    cdef Entry entry
    x, snapshots = as_floats(x, name), [None, None]
    as_vector(x, name, plan.rule.n, -1, &entry)
    if not all_finite(entry.data, plan.rule.n):
        fail(NOT_FINITE, name.encode())
    cdef double *block = allocate(5 * plan.stride)
    memcpy(block, entry.data, plan.rule.n * sizeof(double))
    with cython.critical_section(kf):
        # Swapped, so that nothing old is freed, which may run code, until all is in place.
        kf.plan, plan = plan, kf.plan
        kf.snapshots, snapshots = snapshots, kf.snapshots
        kf.now, block = block, kf.now
        kf.version += 1
        kf.unknown = unknown
    release(block)
    return 0


cdef int transact(SteadyStateFilter kf, Plan plan, const Rows *rows, bint series) except -1:
    """Step a copy of the state. Keep it, unless another thread has moved the filter meanwhile."""
    cdef size_t version
    cdef size_t size = plan.stride * sizeof(double)
    cdef bint share = rows.count * plan.stride * (plan.rule.n + plan.rule.m) >= LONG_RUN
    cdef double *x = allocate(4 * plan.stride)
    try:
        while True:
            with cython.critical_section(kf):
                if kf.plan is not plan:
                    raise ValueError("this filter was given another model during the call")
                version, unknown = kf.version, kf.unknown
                memcpy(x, kf.now, size)
                unknown = plan.advance(rows[0], x, unknown, series, share)
                if kf.version == version:
                    memcpy(kf.now, x, size)
                    kf.version += 1
                    kf.unknown = unknown
                    return 0
            share = False
    finally:
        release(x)
