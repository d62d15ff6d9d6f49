# The filters of one state.

cdef int describe(x0, f, h, b, Coefficients *coeffs, State *state) except -1:
    memset(coeffs, 0, sizeof(Coefficients))
    memset(state, 0, sizeof(State))
    coeffs.f, coeffs.h, coeffs.b[0] = number(f, "f"), number(h, "h"), number(b, "b")
    state.x[0], state.phase = (0.0, FRESH) if x0 is None else (number(x0, "x0"), RUNNING)
    return 0


cdef int set_variance(State *state, double P, str name) except -1:
    if not P >= 0.0:
        raise ValueError(f"{name} must be a variance that is not negative, or inf, got {P}")
    state.x[1], state.phase = (0.0, UNKNOWN) if P == INFINITY else (P, RUNNING)
    return 0


cdef class ScalarKalmanFilter(ScalarFilter):
    """The Kalman filter of one state: ``x = f x + b u + N(0, q)``, ``z = h x + N(0, r)``.

    Parameters
    ----------
    q, r : float
        The process and measurement noise variances. With q = 0 it is a running mean.
    x0, P0 : float, optional
        The state before the first predict, and its variance. Without P0 it starts from the first
        measurement, and until then P is ``inf`` and x is a placeholder.
    f, h, b : float

    Examples
    --------
    >>> import kalmite as km
    >>> kf = km.ScalarKalmanFilter(q=0.0, r=4.0)
    >>> kf.step(10.0), kf.step(None), kf.step(14.0)
    (10.0, 10.0, 12.0)
    >>> kf.P, kf.K
    (2.0, 0.5)
    """

    def __cinit__(self):
        self.kind = KALMAN

    def __init__(self, q, r, x0=None, P0=None, f=1.0, h=1.0, b=1.0):
        cdef Coefficients coeffs
        cdef State state
        describe(x0, f, h, b, &coeffs, &state)
        coeffs.q, coeffs.r = variance(q, "q"), variance(r, "r")
        if P0 is not None:
            set_variance(&state, other_number(P0, "P0"), "P0")
        elif x0 is not None:
            raise ValueError(
                "x0 was given without P0, which means that nothing is known, so x0 would be "
                "ignored: give P0, the variance of x0, or leave x0 out"
            )
        self.begin(&coeffs, &state, ())

    def step(self, z, u=0.0, *, q=None, r=None):
        """`predict`, then `update`. Returns the new x. `q` and `r` hold for this call only."""
        cdef Coefficients coeffs
        cdef double value = as_value(z)
        cdef double control = as_control(u)
        if q is None and r is None:
            with cython.critical_section(self):
                return step_scalar(KALMAN, self, control, value)
        varied(self, q, r, &coeffs)
        with cython.critical_section(self):
            if min(coeffs.q, coeffs.r) < 0.0 or not plain_step(KALMAN, &coeffs, &self.state,
                                                               control, value):
                self.take(&coeffs, &control, &value)
            return self.state.x[0]

    def predict(self, u=0.0, *, q=None):
        """Move the estimate one step on: ``x = f x + b u``, ``P = f P f + q``. Returns x."""
        cdef Coefficients coeffs
        cdef double control = as_control(u)
        varied(self, q, None, &coeffs)
        with cython.critical_section(self):
            self.take(&coeffs, &control, NULL)
            return self.state.x[0]

    def update(self, z, *, r=None):
        """Take in a measurement, which may be missing. Returns the new x."""
        cdef Coefficients coeffs
        cdef double value = as_value(z)
        varied(self, None, r, &coeffs)
        with cython.critical_section(self):
            self.take(&coeffs, NULL, &value)
            return self.state.x[0]

    def run(self, z, u=0.0, *, q=None, r=None):
        """Step through an array, and return the estimates. The others may be one for each row."""
        return self.sweep(z, u, q, r)

    @property
    def P(self):
        """The estimate's variance, ``inf`` while nothing is known. Assign to it to change it."""
        with cython.critical_section(self):
            return self.state.x[1] if self.state.phase == RUNNING else INFINITY

    @P.setter
    def P(self, value):
        cdef double P = other_number(value, "P")
        with cython.critical_section(self):
            set_variance(&self.state, P, "P")

    @property
    def K(self):
        """The last update's gain: 0 if the measurement was missing, None before any."""
        return self.state.gain if self.state.updated else None

    @property
    def x_prior(self):
        """The prediction that the last update started from."""
        return self.state.prior[0] if self.state.updated else None

    @property
    def P_prior(self):
        """The variance of `x_prior`."""
        return self.state.prior[1] if self.state.updated else None

    @property
    def q(self):
        """The variance of the process noise in one step."""
        return self.coeffs.q

    @property
    def r(self):
        """The variance of a measurement."""
        return self.coeffs.r

    @property
    def f(self):
        """What a step multiplies x by."""
        return self.coeffs.f

    @property
    def b(self):
        """How far a unit of u moves x."""
        return self.coeffs.b[0]

    def __repr__(self):
        return f"<{type(self).__name__} with q={self.q}, r={self.r}, x={self.x}, P={self.P}>"


cdef inline int varied(ScalarFilter kf, q, r, Coefficients *coeffs) except -1:
    coeffs[0] = kf.coeffs
    if q is not None:
        coeffs.q = other_number(q, "q")
    if r is not None:
        coeffs.r = other_number(r, "r")
    return 0


cdef class ExponentialFilter(ScalarFilter):
    """One state with a fixed gain: ``x = f x + b u``, then ``x += gain (z - h x)``.

    It is the exponential moving average and, with a control, the complementary filter. A gain of
    1 passes measurements through, and a gain of 0 is dead reckoning.

    Parameters
    ----------
    gain : float
        Stable if ``|f (1 - gain h)| < 1``, which by default is between 0 and 2.
    x0 : float, optional
        The state before the first step. Without it, x is NaN until the first measurement sets it.
    f, h, b : float

    Examples
    --------
    >>> import kalmite as km
    >>> km.ExponentialFilter(0.25).run([8, 12, None, 1])
    array([8., 9., 9., 7.])
    """

    def __cinit__(self):
        self.kind = EXPONENTIAL

    def __init__(self, gain, x0=None, f=1.0, h=1.0, b=1.0):
        cdef Coefficients coeffs
        cdef State state
        describe(x0, f, h, b, &coeffs, &state)
        coeffs.gain[0] = number(gain, "gain")
        check_gain(coeffs.gain[0], coeffs.f, coeffs.h)
        if coeffs.h == 0.0 and x0 is None:
            raise ValueError("x0 is required when h is 0, because z cannot give the start")
        self.begin(&coeffs, &state, (coeffs.gain[0],))

    @classmethod
    def from_noise(cls, q, r, x0=None, f=1.0, h=1.0, b=1.0):
        """The filter that ``ScalarKalmanFilter(q, r)`` settles to."""
        gain = scalar_gain(variance(q, "q"), variance(r, "r"), number(f, "f"), number(h, "h"))
        return cls(gain, x0, f, h, b)

    def step(self, z, u=0.0):
        """Take in a measurement, which may be missing, and return the new x."""
        cdef double value = as_value(z)
        cdef double control = as_control(u)
        with cython.critical_section(self):
            return step_scalar(EXPONENTIAL, self, control, value)

    def run(self, z, u=0.0):
        """Step through an array, and return the estimates. `u` may be one for each row."""
        return self.sweep(z, u, None, None)

    @property
    def gain(self):
        """How far a unit of innovation moves x."""
        return self.coeffs.gain[0]

    @property
    def f(self):
        """What a step multiplies x by."""
        return self.coeffs.f

    @property
    def b(self):
        """How far a unit of u moves x."""
        return self.coeffs.b[0]

    def __repr__(self):
        return f"<{type(self).__name__} with gain={self.gain}, x={self.x}>"
