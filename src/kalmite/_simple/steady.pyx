"""The filter with a constant gain, for any number of states."""

cimport cython
cimport numpy as cnp
from libc.math cimport NAN
from libc.string cimport memcpy

from kalmite._base.inputs cimport (
    Entry, all_finite, as_measurement, as_vector, data_of, fail, floats, frozen, is_clean,
    new_array,
)
from kalmite._base.labelled cimport may_have_labels
from kalmite._base.memory cimport allocate, release
from kalmite._base.snapshots cimport snapshot
from kalmite._isa.table cimport NOT_FINITE, Rows
from kalmite._simple.plan cimport Plan

import copy

import numpy as np

from kalmite import _storage
from kalmite._base.inputs import as_floats
from kalmite._labels.alignment import check_run
from kalmite._model import require_model
from kalmite._simple.start import Waiting, unknown_states

cnp.import_array()

cdef enum:
    LONG_RUN = 50000  # multiplications that are worth releasing the GIL for


cdef class SteadyStateFilter:
    """The filter that a model settles to: ``x = F x + B u``, then ``x += K (z - H x)``.

    A missing component of z corrects nothing, and the others keep their gains.

    Parameters
    ----------
    model : Model
    x0 : (n,), optional
        The state before the first step, in place of the model's. Without it, each sensor's first
        reading sets the states that it sees, if the model has no prior for them or a vague one.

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
    cdef object waiting  # for first readings, or None
    cdef size_t version  # counts changes
    cdef list snapshots
    cdef object __weakref__

    def __init__(self, model, x0=None):
        steady = require_model(model).steady_state()
        cdef Plan plan = Plan(model, steady.K)
        if x0 is None:
            install(self, plan, model.x0, "x0", Waiting.of(model, unknown_states(model, steady)))
        else:
            install(self, plan, x0, "x0", None)

    def __dealloc__(self):
        release(self.now)

    @classmethod
    def _with_gain(cls, model, K, unknown):
        """For `simplify`, which also knows gains for blocks that have no steady state."""
        cdef Plan plan = Plan(model, K)
        new = cls.__new__(cls)
        install(new, plan, model.x0, "x0", Waiting.of(model, unknown))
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
            row.count, row.z = 1, as_measurement(z, plan.rule.m)
            plan.add_controls(u, -1, &row)
            if self.waiting is None:
                spare = row.out = self.now + plan.stride
                memcpy(spare, self.now, plan.stride * sizeof(double))
                plan.table.constant_gain(&plan.rule, &row, spare, spare + plan.stride)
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
        cdef Entry components
        cdef Rows rows
        if may_have_labels(z):
            check_run(z, u=u)
        z, u = floats(z, "z"), floats(u, "u")
        plan = ready(self)
        if not (cnp.PyArray_Check(z) and cnp.PyArray_NDIM(z)):
            raise ValueError(f"z must have shape (T, {plan.rule.m}), got one number: use step")
        rows.count = len(z)
        if cnp.PyArray_NDIM(z) == 1 and plan.rule.m > 1 and np.isnan(z).all():
            z = np.full((rows.count, plan.rule.m), NAN)
        as_vector(z, "z", plan.rule.m, rows.count, &components)
        plan.add_controls(u, rows.count, &rows)
        out = new_array(2, rows.count, plan.rule.n)
        rows.z, rows.out = components.data, data_of(out)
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
        return copy.copy(self)

    def __reduce__(self):
        cdef Plan plan
        with cython.critical_section(self):
            plan, waiting = ready(self), self.waiting
            x = [self.now[i] for i in range(plan.rule.n)]
        unknown, heard = [np.flatnonzero(mask).tolist() for mask in (waiting or ((), ()))[:2]]
        return _storage.pack(self, model=plan.model, K=plan.K, x=x, unknown=unknown, heard=heard)

    def __setstate__(self, state):
        saved = _storage.unpack(self, state)
        cdef Plan plan = Plan(saved["model"], saved["K"])
        unknown = np.isin(np.arange(plan.rule.n), saved["unknown"])
        sensors = saved["heard"] if saved["format"] > 1 else []
        heard = np.isin(np.arange(plan.rule.m), sensors)
        if heard.sum() != len(sensors):
            raise ValueError("the pickled state is damaged: it lists sensors that its model lacks")
        install(self, plan, saved["x"], "x", Waiting.of(plan.model, unknown, heard))


cdef inline Plan ready(SteadyStateFilter kf):
    if kf.plan is None:
        raise ValueError("this filter has no model: SteadyStateFilter.__init__ was never called")
    return kf.plan


cdef int install(SteadyStateFilter kf, Plan plan, x, str name, waiting) except -1:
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
        kf.waiting = waiting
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
                version, waiting = kf.version, kf.waiting
                memcpy(x, kf.now, size)
                waiting = plan.advance(rows[0], x, waiting, series, share)
                if kf.version == version:
                    memcpy(kf.now, x, size)
                    kf.version += 1
                    kf.waiting = waiting
                    return 0
            share = False
    finally:
        release(x)
