# A nonlinear model on a series: its inputs by row, and a log of the linear model that it met.

@cython.final
cdef class SeriesLog:
    """Fills those of x, nominal, F, H and z (the residual) that are among the `arrays`, by row."""

    cdef object u
    cdef dict arrays
    cdef Py_ssize_t row
    cdef double *x
    cdef double *nominal
    cdef double *F
    cdef double *H
    cdef double *z

    def __cinit__(self, u, dict arrays not None):
        self.u, self.arrays = u, arrays
        self.x, self.nominal = wanted(arrays, "x"), wanted(arrays, "nominal")
        self.F, self.H, self.z = wanted(arrays, "F"), wanted(arrays, "H"), wanted(arrays, "z")

    cdef int begin_row(self, Linearizer source, Py_ssize_t row) except -1:
        self.row = row
        pass_input(source, self.u, row)
        return PyErr_CheckSignals()

    cdef void end_row(self, Linearizer source) noexcept nogil:
        cdef int n = source.f.n
        keep_entry(self.x, self.row, source.estimate, n)
        keep_entry(self.nominal, self.row, source.nominal, n)
        keep_entry(self.F, self.row, source.f.jacobian, n * n)
        keep_entry(self.H, self.row, source.h.jacobian, source.h.m * n)
        keep_entry(self.z, self.row, source.sensor.measurement.z, source.h.m)


def source_for(run, dict arrays not None):
    """The source of a `Run` of one series, which logs into the `arrays`."""
    if getattr(run.u, "ndim", 0) and len(run.u) not in (1, len(run.z)):
        raise ValueError(
            f"u must have one entry for each of the {len(run.z)} rows, got shape {run.u.shape}"
        )
    cdef Linearizer source = linearizer_for(run, run.points)
    source.series, source.sensor_number = SeriesLog(run.u, arrays), source.h.callee.is_function
    return source


cdef Linearizer linearizer_for(run, tuple points):
    cdef Linearizer linearizer = Linearizer(run.model, *points)
    linearizer.choose(None, None)
    route(run.arguments if run.u is None else run.arguments | {"u": None}, linearizer.f,
          linearizer.h)
    return linearizer


cdef int pass_input(Linearizer linearizer, u, Py_ssize_t row) except -1:
    """Give a row's u to the functions that take it."""
    cdef Callee callee
    if u is not None:
        by_row = getattr(u, "ndim", 0)
        for callee in (linearizer.f.callee, linearizer.f.given_jacobian, linearizer.h.callee,
                       linearizer.h.given_jacobian):
            if callee.arguments and "u" in callee.arguments:
                callee.arguments["u"] = u[row % len(u)].copy() if by_row else float(u)
                callee.is_bound = False
    return 0


def measurement_size(run):
    """The model's m. If it leaves that open, h has to be called."""
    if run.model._m:
        return run.model._m
    cdef Linearizer linearizer = linearizer_for(run, ())
    cdef Arguments given
    x = run.model.x0 if run.start is None else run.start["x"]
    memcpy(linearizer.estimate, data_of(x), linearizer.f.n * sizeof(double))
    pass_input(linearizer, run.u if np.size(run.u) else 0.0, 0)
    linearizer.describe_update(None, None, None, &given)
    return given.m


def implied_measurements(run, x, P):
    """z_mean, which is h of each row's x, and z_variance, which comes from its tangent there."""
    cdef int i
    cdef Py_ssize_t row = 0
    cdef Linearizer linearizer = linearizer_for(run, ())
    cdef Function h = linearizer.h
    cdef int n = h.n
    cdef int m = run.z.shape[1]
    cdef const double *covariance
    cdef Entry R
    means, variances = new_array(2, len(x), m), new_array(2, len(x), m)
    if not h.callee.is_function:
        h.given_jacobian.aim(h.callee.target)
        h.callee.aim(h.callee.target.dot)
    as_covariance(run.R, "R", m, len(x), &R)
    h.resize(m)
    try:
        for row in range(len(x)):
            covariance = data_of(P) + row * n * n
            h.centre(data_of(x) + row * n, covariance, n)
            pass_input(linearizer, run.u, row)
            linearizer.note_variances(at(R, row))
            find_tangent(h)
            for i in h.angles:
                h.value[i] = wrap(h.value[i])
            keep_entry(data_of(means), row, h.value, m)
            for i in range(m):
                h.variances[i] += quadratic(n, h.jacobian + i * n, covariance)
            keep_entry(data_of(variances), row, h.variances, m)
            PyErr_CheckSignals()
    except Exception as error:
        locate(error, f"row {row}: ")
        raise
    return {"z_mean": means, "z_variance": variances}


cdef double quadratic(int n, const double *h, const double *P) noexcept:
    """h' P h, where P may hold infinities."""
    cdef int i, j
    cdef double total = 0.0
    for i in range(n):
        for j in range(n):
            if h[i] != 0.0 and h[j] != 0.0:
                if isinf(P[i * n + j]):
                    return INFINITY
                total += h[i] * P[i * n + j] * h[j]
    return max(total, 0.0)


cdef inline void keep_entry(double *rows, Py_ssize_t row, const double *values,
                            int size) noexcept nogil:
    if rows:
        memcpy(rows + row * size, values, size * sizeof(double))
