"""The Kalman filter that takes one reading at a time."""

cimport cython
cimport numpy as cnp

from kalmite._base.inputs cimport check, floats, is_clean
from kalmite._base.snapshots cimport snapshot
from kalmite._engine.dynamics cimport Overrides
from kalmite._isa.table cimport Status, Transition
from kalmite._online.base cimport OnlineFilter, advance, read, ready, restored, started

from kalmite import _storage
from kalmite._model import require_model

cnp.import_array()


cdef class KalmanFilter(OnlineFilter):
    """A Kalman filter that takes one reading at a time.

    Parameters
    ----------
    model : Model
    x0, P0 : optional
        The state before the first predict and its variance, in place of the model's.
    gate : float or Gate, optional
        Reject readings outside this probability, such as 0.999. The gate gives way to a sensor
        that it keeps rejecting, so the filter still follows a real jump.
    noise : StudentT, optional
        Heavy-tailed reading noise, in place of Gaussian.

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
        self.adopt(started(model, require_model(model), x0, P0, gate, noise))

    def predict(self, u=None, *, dt=None, F=None, Q=None, B=None):
        """Move the estimate one step on: ``x = F x + B u``, ``P = F P F' + Q``.

        `dt` needs a model that knows its dynamics in time. Keywords hold for this call only.
        """
        if not (u is None and dt is None and F is None and Q is None and B is None):
            u, dt = floats(u, "u"), floats(dt, "dt")
            F, Q, B = floats(F, "F"), floats(Q, "Q"), floats(B, "B")
        with cython.critical_section(self):
            advance(self, self.engine, transition_for(self, u, dt, F, Q, B), False)

    def update(self, z, *, H=None, R=None):
        """Take in a reading. NaN, None, a masked entry or ``pandas.NA`` marks a missing component.

        `H` and `R` hold for this call only, and may belong to a sensor of another size.
        """
        if not (is_clean(z) and H is None and R is None):
            z, H, R = floats(z, "z"), floats(H, "H"), floats(R, "R")
        with cython.critical_section(self):
            read(self, z, H, R)
            advance(self, self.engine, NULL, True)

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
            read(self, z, H, R)
            advance(self, self.engine, transition_for(self, u, dt, F, Q, B), True)
            return snapshot(self.snapshots, self.engine.now.x, self.engine.n)

    def forecast(self, steps, *, u=None, t=None, H=None, R=None):
        """The next steps with no readings, as a series Result; the filter is unchanged."""
        from kalmite._series.calls import forecast

        with cython.critical_section(self):
            model, saved, fresh = self.model, ready(self).save(self.engine.now), self.engine.fresh
            noise = None if self.robust is None else self.robust.noise
        return forecast(model, saved, fresh, steps, u, t, H, R, noise)

    def __setstate__(self, state):
        saved = _storage.unpack(self, state)
        self.adopt(restored(saved, require_model(saved["model"])))


# No Python code runs in the helpers of a step until they fail, so another thread never meets
# one that is half made. That is why the methods convert every argument first.

cdef inline const Transition *transition_for(KalmanFilter kf, u, dt, F, Q, B) except NULL:
    cdef Overrides overrides
    if kf.engine is None:
        ready(kf)
    if u is None and dt is None and F is None and Q is None and B is None:
        if not kf.dynamics.controls:
            return &kf.dynamics.transition
    if kf.varied is None:
        kf.varied = kf.dynamics.variation()
    kf.varied.describe(dt, F, Q, B, u, -1, &overrides)
    cdef Status status = kf.varied.vary(&overrides, 0)
    check(status, kf.varied.culprit)
    return &kf.varied.transition
