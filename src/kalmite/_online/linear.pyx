"""The Kalman filter that takes one measurement at a time."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject_GenericSetAttr
from libc.math cimport NAN
from libc.string cimport memcpy

from kalmite._base.inputs cimport (
    Entry, all_finite, as_covariance, as_measurement, as_vector, data_of, fail, floats, frozen,
    is_clean, left_out, new_array,
)
from kalmite._base.memory cimport snapshot
from kalmite._engine.core cimport (
    Arguments, filter_for, free_filter, load_belief, load_robust, make_robust, read_P,
    record_update, save_belief, save_estimate, save_robust, set_P, start_filter,
)
from kalmite._engine.filter cimport Score, interrupt_refit, score_update, total_of
from kalmite._engine.step cimport estimate_of, hold, load_linear
from kalmite._isa.table cimport NOT_FINITE, Outputs, Status

import copy

from kalmite import _storage
from kalmite._model import require_model

cnp.import_array()

include "base.pxi"


cdef class KalmanFilter(OnlineFilter):
    """A Kalman filter that takes one measurement at a time.

    Parameters
    ----------
    model : Model
    x0, P0 : optional
        The state before the first predict and its variance, in place of the model's.
    gate : float or Gate, optional
        Reject measurements outside this probability, such as 0.999. The gate gives way to a sensor
        that it keeps rejecting, so the filter still follows a real jump.
    noise : StudentT, optional
        Heavy-tailed measurement noise, in place of Gaussian.

    Examples
    --------
    >>> import kalmite as km
    >>> kf = km.KalmanFilter(km.Model.constant_velocity(q=0.1, r=4.0))
    >>> for z in [10.0, 12.0, None, 16.0]:
    ...     x = kf.step(z)
    >>> x.round(3)
    array([16.,  2.])
    """

    def __init__(self, model, x0=None, P0=None, gate=None, noise=None):
        require_model(model, "its functions need ExtendedKalmanFilter or UnscentedKalmanFilter")
        self.adopt(started(model, model, Source(model), x0, P0, gate, noise))

    def predict(self, u=None, *, dt=None, F=None, Q=None, B=None):
        """Move the estimate one step on: ``x = F x + B u``, ``P = F P F' + Q``.

        `dt` needs a model that knows its dynamics in time. Keywords hold for this call only.
        """
        if not (u is None and dt is None and F is None and Q is None and B is None):
            u, dt = floats(u, "u"), floats(dt, "dt")
            F, Q, B = floats(F, "F"), floats(Q, "Q"), floats(B, "B")
        with cython.critical_section(self):
            load_and_step(self, True, u, dt, F, Q, B, False, None, None, None)

    def update(self, z, *, H=None, R=None):
        """Take in a measurement. NaN, None, a mask or ``pandas.NA`` marks a missing component.

        `H` and `R` hold for this call only, and may belong to a sensor of another size.
        """
        if not (is_clean(z) and H is None and R is None):
            z, H, R = floats(z, "z"), floats(H, "H"), floats(R, "R")
        with cython.critical_section(self):
            load_and_step(self, False, None, None, None, None, None, True, z, H, R)

    def step(self, z, u=None, *, dt=None, F=None, Q=None, B=None, H=None, R=None):
        """`predict`, then `update`, with the arguments of both. Returns the new x."""
        if not is_clean(z):
            z = floats(z, "z")
        if not (u is None and dt is None and F is None and Q is None and B is None):
            u, dt = floats(u, "u"), floats(dt, "dt")
            F, Q, B = floats(F, "F"), floats(Q, "Q"), floats(B, "B")
        if not (H is None and R is None):
            H, R = floats(H, "H"), floats(R, "R")
        with cython.critical_section(self):
            load_and_step(self, True, u, dt, F, Q, B, True, z, H, R)
            return snapshot(self.snapshots, self.filter.now.x, self.filter.n)

    def forecast(self, steps, *, u=None, t=None, H=None, R=None):
        """The next steps with no measurements, as a series Result; the filter is unchanged."""
        from kalmite._series.calls import forecast

        with cython.critical_section(self):
            saved, fresh = save_estimate(self.source, ready(self)), self.filter.fresh
            model, noise = self.model, noise_of(self)
        return forecast(model, saved, fresh, steps, u, t, H, R, noise)

    def __setstate__(self, state):
        saved = _storage.unpack(self, state)
        self.adopt(restored(saved, saved["model"], Source(require_model(saved["model"]))))


# No Python code runs in the helpers of a step until they fail, so another thread never meets
# one that is half made. That is why the methods convert every argument first.

cdef inline int load_and_step(KalmanFilter kf, bint predict, u, dt, F, Q, B, bint update, z, H,
                              R) except -1:
    """Check the shapes of arguments that `floats` has made, load them, and step."""
    cdef Arguments given
    cdef Source source = kf.source
    if not kf.filter:
        ready(kf)
    given.moves, given.m, given.H, given.R = False, source.sensor.m, left_out(), left_out()
    if not (H is None and R is None):
        source.sensor.describe(H, R, -1, &given)
    cdef const double *values = as_measurement(z, given.m) if update else NULL
    if predict and (source.dynamics.controls
                    or not (u is None and dt is None and F is None and Q is None and B is None)):
        source.describe(dt, F, Q, B, u, -1, &given)
    cdef Status status = load_linear(source, &given, 0, predict, values)
    check(status, source.culprit)
    return take_step(kf, source, update)
