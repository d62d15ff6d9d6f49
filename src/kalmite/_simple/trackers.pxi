# The filters that track a position and its rates with fixed gains.

cdef class Tracker(ScalarFilter):
    """What the two trackers share."""

    cdef int set_up(self, tuple gains, dt, x0, tuple rates, h, b) except -1:
        cdef Coefficients coeffs
        cdef State state
        cdef int i
        cdef int n = len(gains)
        memset(&coeffs, 0, sizeof(Coefficients))
        memset(&state, 0, sizeof(State))
        gains = tuple(map(number, gains, ("alpha", "beta", "gamma")))
        check_tracker(*gains)
        coeffs.dt, coeffs.h = time_step(dt), number(h, "h")
        if coeffs.h == 0.0:
            raise ValueError("h must not be 0: the sensor has to see the position")
        cdef double[3] powers = [1.0, coeffs.dt, coeffs.dt * coeffs.dt]
        cdef double[3] held = [coeffs.dt * powers[2] / 6.0, powers[2] / 2.0, coeffs.dt]
        if b is not None:
            b = as_floats(b, "b")
            if b.size != n:
                raise ValueError(f"b must have shape ({n},), got {b.shape}")
        for i in range(n):
            coeffs.gain[i] = <double>gains[i] / powers[i] / coeffs.h
            coeffs.b[i] = held[3 - n + i] if b is None else number(b.flat[i], "b")
            if not (coeffs.gain[i] and isfinite(coeffs.gain[i]) and isfinite(coeffs.b[i])):
                raise ValueError(f"overflow: dt={dt} and h={h} take a gain out of float64's range")
            state.x[i] = number(rates[i - 1], "xva"[i] + "0") if i else 0.0
        state.x[0], state.phase = (0.0, FRESH) if x0 is None else (number(x0, "x0"), RUNNING)
        return self.begin(&coeffs, &state, gains)

    def run(self, z, u=0.0):
        """Step through an array, and return the positions. `u` may be one for each row."""
        return self.sweep(z, u, None, None)

    @property
    def v(self):
        """The velocity. Assign to it to change it."""
        return self.state.x[1]

    @v.setter
    def v(self, value):
        self.assign(1, value, "v")

    @property
    def alpha(self):
        """The share of an innovation that goes to the position."""
        return self.gains[0]

    @property
    def beta(self):
        """The velocity's gain, times dt."""
        return self.gains[1]

    @property
    def dt(self):
        """The time between measurements."""
        return self.coeffs.dt

    def __repr__(self):
        shown = [
            f"{name}={getattr(self, name)}"
            for name in ("alpha", "beta", "gamma", "dt", "x", "v", "a")
            if self.gains and hasattr(self, name)
        ]
        return f"<{type(self).__name__} with {', '.join(shown)}>"


cdef tuple best_gains(int n, q, r, dt, discrete):
    return tracker_gains(n, variance(q, "q"), variance(r, "r"), time_step(dt), bool(discrete))


cdef class AlphaBetaFilter(Tracker):
    """A position and a velocity, with the fixed gain ``K = [alpha, beta / dt]``.

    Parameters
    ----------
    alpha, beta : float
        Stable if ``0 < alpha < 2`` and ``0 < beta < 4 - 2 alpha``.
    dt : float
        The time between measurements.
    x0, v0 : float, optional
        The state before the first step. Without x0, x is NaN until the first measurement sets it.
    h : float
        What the sensor reads for a unit of position. K is divided by it.
    b : (2,), optional
        How far a unit of ``u`` moves x and v. By default ``u`` is a known acceleration.

    Examples
    --------
    >>> import kalmite as km
    >>> tracker = km.AlphaBetaFilter(0.5, 0.25)
    >>> tracker.run([10, 14, None])
    array([10., 12., 13.])
    >>> tracker.v
    1.0
    """

    def __cinit__(self):
        self.kind = ALPHA_BETA

    def __init__(self, alpha, beta, dt=1.0, x0=None, v0=0.0, *, h=1.0, b=None):
        self.set_up((alpha, beta), dt, x0, (v0,), h, b)

    @classmethod
    def from_noise(cls, q, r, dt=1.0, discrete=False, x0=None, v0=0.0):
        """The filter that ``Model.constant_velocity`` with these arguments settles to."""
        return cls(*best_gains(2, q, r, dt, discrete), dt, x0, v0)

    def step(self, z, u=0.0):
        """Take in a measurement, which may be missing, and return the new position."""
        cdef double value = as_value(z)
        cdef double control = as_control(u)
        with cython.critical_section(self):
            return step_scalar(ALPHA_BETA, self, control, value)


cdef class AlphaBetaGammaFilter(Tracker):
    """A position, a velocity and an acceleration, with ``K = [alpha, beta / dt, gamma / dt^2]``.

    Texts that write ``gamma / (2 dt^2)`` have twice this gamma, and those with ``2 gamma / dt^2``
    have half of it.

    Parameters
    ----------
    alpha, beta, gamma : float
        Stable if `AlphaBetaFilter` is, and ``0 < gamma < 2 alpha beta / (2 - alpha)``.
    dt : float
        The time between measurements.
    x0, v0, a0 : float, optional
        The state before the first step. Without x0, x is NaN until the first measurement sets it.
    h : float
        What the sensor reads for a unit of position. K is divided by it.
    b : (3,), optional
        How far a unit of ``u`` moves x, v and a. By default ``u`` is a known jerk.

    Examples
    --------
    >>> import kalmite as km
    >>> tracker = km.AlphaBetaGammaFilter(0.5, 0.25, 0.125, x0=0.0)
    >>> tracker.step(8.0), tracker.v, tracker.a
    (4.0, 2.0, 1.0)
    """

    def __cinit__(self):
        self.kind = ALPHA_BETA_GAMMA

    def __init__(self, alpha, beta, gamma, dt=1.0, x0=None, v0=0.0, a0=0.0, *, h=1.0, b=None):
        self.set_up((alpha, beta, gamma), dt, x0, (v0, a0), h, b)

    @classmethod
    def from_noise(cls, q, r, dt=1.0, discrete=False, x0=None, v0=0.0, a0=0.0):
        """The filter that ``Model.constant_acceleration`` with these arguments settles to."""
        return cls(*best_gains(3, q, r, dt, discrete), dt, x0, v0, a0)

    def step(self, z, u=0.0):
        """Take in a measurement, which may be missing, and return the new position."""
        cdef double value = as_value(z)
        cdef double control = as_control(u)
        with cython.critical_section(self):
            return step_scalar(ALPHA_BETA_GAMMA, self, control, value)

    @property
    def a(self):
        """The acceleration. Assign to it to change it."""
        return self.state.x[2]

    @a.setter
    def a(self, value):
        self.assign(2, value, "a")

    @property
    def gamma(self):
        """The acceleration's gain, times dt squared."""
        return self.gains[2]
