# What the filters of floats share: their start, their errors, `run` and pickling.

cdef extern from *:
    """
    /* Overwrite a float that nobody else holds, and say whether it was one. */
    static inline int kalmite_refill(PyObject *number, double value)
    {
    #if defined(Py_GIL_DISABLED) || defined(PYPY_VERSION)
        return 0; /* a count of one proves nothing there */
    #else
        if (Py_REFCNT(number) != 1 || number == Py_None) return 0;
        ((PyFloatObject *)number)->ob_fval = value;
        return 1;
    #endif
    }
    """
    bint refill "kalmite_refill" (PyObject *number, double value)


cdef enum:
    LONG_RUN = 20000  # rows that are worth releasing the GIL for
    BETWEEN_SIGNALS = 1 << 22  # rows: some milliseconds of work


cdef double other_number(object value, str name) except? -1.0:
    cdef Entry one
    cdef int overflow
    cdef long long whole
    if PyLong_CheckExact(value):
        whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        if not overflow:
            return whole
    elif PyFloat_Check(value):
        return PyFloat_AS_DOUBLE(value)
    elif value is None:
        return NAN
    value = floats(value, name)
    if cnp.PyArray_Check(value) and cnp.PyArray_SIZE(value) != 1:
        raise ValueError(
            f"{name} must be one number, got shape {value.shape}: use run for a whole series"
        )
    as_vector(value, name, 1, -1, &one)
    return one.data[0]


cdef Py_ssize_t length_of(z) except -1:
    if cnp.PyArray_Check(z):
        if cnp.PyArray_NDIM(z) == 1 or (cnp.PyArray_NDIM(z) == 2 and 1 in z.shape):
            return cnp.PyArray_SIZE(z)
    got = z.shape if cnp.PyArray_Check(z) and z.shape else "one number: use step for that"
    raise ValueError(f"z must have shape (T,), got {got}")


cdef int per_row(a, str name, Py_ssize_t rows, Column *out) except -1:
    """One number for all rows, or one for each. None has no data."""
    cdef Entry entries
    if cnp.PyArray_Check(a) and cnp.PyArray_NDIM(a) == 2 and a.shape == (1, rows):
        out[0] = Column(data_of(a), 1)
    else:
        as_vector(a, name, 1, rows, &entries)
        out[0] = Column(entries.data, entries.onward)
    return 0


cdef int in_parts(Kind kind, Coefficients coeffs, State *state, ScalarJob *job,
                  bint share) except -1:
    """`work`, with pauses for Ctrl-C. With `share`, other threads run meanwhile."""
    cdef Status status = OK
    job.row = 0
    while job.row < job.rows and status == OK:
        if share:
            with nogil:
                status = work(kind, coeffs, state, job, job.row + BETWEEN_SIGNALS)
        else:
            status = work(kind, coeffs, state, job, job.row + BETWEEN_SIGNALS)
        if job.rows >= LONG_RUN:
            PyErr_CheckSignals()
    return status


cdef class ScalarFilter:
    """A filter whose measurements and estimates are floats.

    A call writes its state only if nothing has changed it since it was read, so threads may
    share one.
    """

    cdef Kind kind
    cdef Coefficients coeffs
    cdef State state
    cdef tuple gains  # as they were given
    cdef object first, second  # the floats that `step` last made, or None
    cdef object __weakref__

    cdef int begin(self, const Coefficients *coeffs, const State *state, tuple gains) except -1:
        with cython.critical_section(self):
            self.coeffs, self.state, self.gains = coeffs[0], state[0], gains
        return 0

    cdef int take(self, const Coefficients *coeffs, const double *u, const double *z) except -1:
        """A `checked_step`, or its error. The caller holds the lock."""
        cdef const char *culprit = NULL
        ready(self)
        cdef Status status = checked_step(self.kind, coeffs, &self.state, u, z, &culprit)
        return 0 if status == OK else fail(status, culprit)

    cdef object sweep(self, z, u, q, r):
        cdef ScalarJob job
        cdef Coefficients coeffs
        cdef State before, state
        cdef Status status
        cdef bint share
        if may_have_labels(z) or may_have_labels(u) or may_have_labels(q) or may_have_labels(r):
            check_run(z, u=u, q=q, r=r)
        z, u = floats(z, "z"), floats(0.0 if u is None else u, "u")
        job.rows, job.culprit = length_of(z), NULL
        job.series.q = job.series.r = Column(NULL, 0)
        per_row(u, "u", job.rows, &job.series.u)
        if not (q is None and r is None):
            q, r = floats(q, "q"), floats(r, "r")
            per_row(q, "q", job.rows, &job.series.q)
            per_row(r, "r", job.rows, &job.series.r)
        out = new_array(1, job.rows, 0)
        job.series.z, job.series.out = data_of(z), data_of(out)
        ready(self)
        share = job.rows >= LONG_RUN
        while True:
            with cython.critical_section(self):
                coeffs, before, state = self.coeffs, self.state, self.state
                status = <Status>in_parts(self.kind, coeffs, &state, &job, share)
                if not (memcmp(&before, &self.state, sizeof(State))
                        or memcmp(&coeffs, &self.coeffs, sizeof(Coefficients))):
                    if status == OK:
                        self.state = state
                    break
            share = False  # another thread has moved the filter meanwhile: its steps come first
        if status != OK:
            fail(status, job.culprit, f"row {job.row}: ")
        return out

    cdef object slow_step(self, double u, double z):
        self.take(&self.coeffs, &u, &z)
        return estimate_in(self.kind, &self.state)

    cdef int assign(self, int index, value, str name) except -1:
        """Set one entry of the state. A position starts a filter that has no P."""
        cdef double checked = number(value, name)
        with cython.critical_section(self):
            ready(self)
            self.state.x[index] = checked
            if index == 0 and self.kind != KALMAN:
                self.state.phase = RUNNING
        return 0

    @property
    def x(self):
        """The estimate. Assign to it to change it."""
        return estimate_in(self.kind, &self.state)

    @x.setter
    def x(self, value):
        self.assign(0, value, "x")

    @property
    def y(self):
        """The last innovation, ``z - h x``: NaN if the measurement was missing, None before any."""
        with cython.critical_section(self):
            y = self.state.z - self.coeffs.h * self.state.prior[0]
            return y if self.state.updated else None

    @property
    def h(self):
        """What the sensor reads for a unit of x."""
        return self.coeffs.h

    def copy(self):
        """An independent filter that continues exactly as this one would."""
        return copy.copy(self)

    def __reduce__(self):
        with cython.critical_section(self):
            ready(self)
            coeffs, state, gains = self.coeffs, self.state, self.gains
        return _storage.pack(self, rule=coeffs, state=state, gains=gains)

    def __setstate__(self, packed):
        cdef Coefficients coeffs
        cdef State state
        saved = _storage.unpack(self, packed)
        stored = saved["rule"], saved["state"], saved["gains"]
        try:
            coeffs, state, gains = stored[0], stored[1], tuple(map(float, stored[2]))
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            raise ValueError(f"the pickled state is damaged: {error}") from None
        if not (
            all_finite(<double *>&coeffs, sizeof(Coefficients) // sizeof(double))
            and all_finite(state.x, 3)
            and FRESH <= state.phase <= RUNNING
            and min(coeffs.q, coeffs.r, state.x[1] if self.kind == KALMAN else 0.0) >= 0.0
            and len(gains) == (0 if self.kind == KALMAN else size_of(self.kind))
        ):
            raise ValueError("the pickled state is damaged: it holds a number out of range")
        self.begin(&coeffs, &state, gains)


cdef inline int ready(ScalarFilter kf) except -1:
    if kf.state.phase == BLANK:
        raise ValueError(f"this filter is blank: {type(kf).__name__}.__init__ was never called")
    return 0


cdef inline double as_value(object z) except? -1.0:
    """One number, or NaN for a gap."""
    return PyFloat_AS_DOUBLE(z) if PyFloat_CheckExact(z) else other_number(z, "z")


cdef inline double as_control(object u) except? -1.0:
    if PyFloat_CheckExact(u):
        return PyFloat_AS_DOUBLE(u)
    return 0.0 if u is None else other_number(u, "u")


cdef inline object step_scalar(Kind kind, ScalarFilter kf, double u, double z):
    """Step a form whose lock is held, and return its estimate.

    Making a float and freeing it costs more than the step, so one that its user has let go of is
    used again. Two suffice: `x = kf.step(z)` holds one and fills the other.
    """
    if not plain_step(kind, &kf.coeffs, &kf.state, u, z):
        return kf.slow_step(u, z)
    if refill(<PyObject *>kf.first, kf.state.x[0]):
        return kf.first
    if refill(<PyObject *>kf.second, kf.state.x[0]):
        return kf.second
    kf.first, kf.second = kf.state.x[0], kf.first
    return kf.first
