# A nonlinear model as a source of linear steps, in error-state form.

@cython.final
cdef class Linearizer(Source):
    """The source of a nonlinear model. It belongs to one filter, and serves one call at a time.

    The transition is f's Jacobian with no offset, since f itself moves the nominal state. The
    measurement is h's Jacobian with the residual z - h(nominal). `choose` comes before an update.
    """

    cdef Function f, h
    cdef double reach, excess  # see unscented.pxi; a reach of 0 stands for tangents
    cdef object model_h, model_H
    cdef tuple model_angles
    cdef int model_m  # 0 if the model leaves it to the measurements
    cdef uint64_t sensor_number  # by which a gate knows h
    cdef Entry H, R  # for this update, where they are not the model's
    cdef double *nominal  # of the step that has been loaded: the estimate, after its predict
    cdef double *wraps  # 1 for each state that is an angle
    cdef Filter *ahead  # predicts P, where h's linearisation depends on that
    cdef SeriesLog series  # None unless it serves one

    def __init__(self, model, double reach=0.0, double excess=0.0):
        cdef int i
        Source.__init__(self, model._linear)
        cdef int n = self.dynamics.n
        self.estimate = allocate(3 * n)
        self.nominal, self.wraps = self.estimate + n, self.estimate + 2 * n
        self.reach, self.excess, self.ahead = reach, excess, filter_for(self)
        self.varied = self.dynamics.variation()
        self.model_h, self.model_H, self.model_m = model.h, model.H, model._m
        self.model_angles = model.reading_angles
        self.f, self.h = Function("f", "x", n), Function("h", "z", n)
        self.f.resize(n)
        self.f.callee.aim(model.f)
        self.f.given_jacobian.aim(model.F)
        self.f.angles = model.state_angles
        for i in range(n):
            self.f.variances[i], self.wraps[i] = INFINITY, i in self.f.angles
        for i in range(self.sensor.m):
            self.f.exact |= self.sensor.base.measurement.components.r[i] == 0.0

    def __dealloc__(self):
        release(self.estimate)
        free_filter(self.ahead)

    cdef Status linearize(self, Filter *filter, const Arguments *given, Py_ssize_t row,
                          bint predict, const double *z) except RAISED nogil:
        with gil:
            if self.series is not None:
                self.series.begin_row(self, row)
            if z:
                self.expect(given.m, at(given.R, row), z)
            self.transition = NULL
            memcpy(self.nominal, self.estimate, filter.n * sizeof(double))
            if predict:
                self.linearize_f(filter, at(given.Q, row) if given.moves else left_out())
            filter.trial.nominal = self.ahead.trial.nominal = self.nominal
            if z:
                self.linearize_h(filter)
        return OK

    cdef void correct(self, Filter *filter) noexcept nogil:
        """estimate = nominal + x, and then x = 0."""
        cdef int i
        for i in range(filter.n):
            self.estimate[i], filter.now.x[i] = self.nominal[i] + filter.now.x[i], 0.0
            if self.wraps[i] and fabs(self.estimate[i]) > M_PI:
                self.estimate[i] = wrap(self.estimate[i])
        filter.trial.nominal = self.estimate
        if self.series is not None:
            self.series.end_row(self)

    cdef bint approximate(self, Function g, Filter *filter) except -1:
        """Set g's value and Jacobian at the nominal state. Returns whether it adds covariance."""
        g.factored = filter.now.factored
        if g.factored:
            read_P(filter, filter.now, g.work)
            g.centre(self.nominal, g.work, g.n)
        else:
            g.centre(self.nominal, filter.now.P, filter.stride)
        if self.reach:
            return self.take_sigma_points(g, filter)
        find_tangent(g)
        return False

    cdef bint take_sigma_points(self, Function g, Filter *filter) except -1:
        cdef int i
        for i in range(g.n):
            if isinf(g.deviations[i]):
                raise ValueError(
                    f"the sigma points of {g.callee.name} need a finite P, but some states are "
                    f"unknown: give them large variances, or use ExtendedKalmanFilter"
                )
        cholesky_directions(g, filter.now, filter.stride)
        try:
            return unscented_transform(g, self.reach, self.excess, self.f.angles)
        finally:
            g.end_silence()

    cdef int linearize_f(self, Filter *filter, Entry Q) except -1:
        """Set the transition that stands for f, and move the nominal state."""
        cdef int i, j
        cdef Function f = self.f
        cdef int n = f.n
        cdef bint curved = False
        cdef Arguments given
        given.dt = given.F = given.B = given.u = left_out()
        given.Q, given.moves = Q, Q.data or f.callee.is_function
        if f.callee.is_function:
            curved = not self.took_tangent_without_P(f) and self.approximate(f, filter)
            given.F = Entry(f.jacobian, n * n, 0)
        else:
            for i in range(n):
                f.value[i] = dot(n, data_of(f.callee.target) + i * n, self.estimate, 1, 0.0)
        cdef Status status = load_linear(self, &given, 0, True, NULL)
        if status != OK:
            fail(status if self.culprit[0] == b"Q" else OVERFLOW, "Q")
        if not all_finite(f.value, n):
            fail(OVERFLOW, NULL)
        for i in range(n):
            self.nominal[i] = wrap(f.value[i]) if self.wraps[i] else f.value[i]
        if curved:
            for i in range(n):
                for j in range(n):
                    f.added_covariance[i * n + j] += self.transition.Q[i * filter.stride + j]
            if self.varied.load_Q(Entry(f.added_covariance, n * n, 0)) != OK:
                refuse_covariance(f)
        return 0

    cdef int choose(self, h, H) except -1:
        """Take an update's h and H. The model's Jacobian and angles go with the model's h alone."""
        if not (H is None or callable(H)):
            H = floats(H, "H")
            if h is None and not callable(self.model_h):  # as on KalmanFilter
                h, H = H, None
        if h is None or h is self.model_h:
            h, self.h.angles = self.model_h, self.model_angles
            H = self.model_H if H is None and callable(h) else H
        else:
            h, self.h.angles = h if callable(h) else floats(h, "h"), ()
        if H is not None and not callable(h):
            raise ValueError("h is a matrix, and so its own Jacobian: leave H out")
        self.h.callee.aim(h)
        return self.h.given_jacobian.aim(H)

    cdef const double *describe_update(self, z, R, angles, Arguments *out) except NULL:
        """Check a z and R that `floats` has made, and return z. They and h must agree on m."""
        cdef Entry unused
        cdef Function h = self.h
        cdef bint own = h.callee.target is self.model_h
        cdef Py_ssize_t m
        if own and self.model_m and (R is None or not h.callee.is_function):
            m = self.model_m
        elif not h.callee.is_function:
            m = as_matrix(h.callee.target, "h", -1, h.n, -1, &self.H)
        elif not is_lone_gap(z):
            m = size_of(z)
        elif cnp.PyArray_Check(R) and R.ndim:
            m = max(R.shape)
        else:
            m = self.model_m if own and self.model_m else size_of(h.invoke(h.callee, self.estimate))
        if not 1 <= m <= LARGEST:
            raise ValueError(f"z must have from 1 to {LARGEST} components, got {m}")
        if R is None and self.model_m not in (0, m):
            raise ValueError(
                f"R is required, because this measurement has {m} components and the model's R "
                f"is for {self.model_m}"
            )
        if h.given_jacobian.target is not None and not h.given_jacobian.is_function:
            as_matrix(h.given_jacobian.target, "H", m, h.n, -1, &unused)
        if angles is not None:
            h.angles = angle_indices(angles, "reading_angles", m)
        as_covariance(R, "R", m, -1, &out.R)
        out.m = m
        return as_measurement(z, m)

    cdef int expect(self, int m, Entry R, const double *z) except -1:
        """Copy a measurement, before any of the user's functions can change it."""
        cdef int i
        cdef Function h = self.h
        if h.angles and h.angles[len(h.angles) - 1] >= m:
            raise ValueError(f"z has shape ({m},), too short for reading_angles={h.angles}")
        h.resize(m)
        for i in range(m):
            h.z[i] = z[i]
            if isinf(z[i]):
                fail(INFINITE_Z, NULL)
        self.note_variances(R)
        self.R = R
        if not (R.data or self.model_m):
            self.R = Entry(self.sensor.base.measurement.given.variances, 1, 0)
        if h.callee.is_function:
            self.H = Entry(h.jacobian, m * h.n, 0)
        elif h.callee.target is self.model_h:
            self.H = left_out()
        return 0

    cdef void note_variances(self, Entry R) noexcept:
        """Tell h how precisely it is read, which decides how precise its Jacobian must be."""
        cdef int i
        cdef Function h = self.h
        if not R.data:
            R = Entry(self.sensor.base.measurement.given.variances, self.sensor.m, 0)
        h.exact = self.f.exact
        for i in range(h.m):
            h.variances[i] = R.data[i * (h.m + 1) if R.size > h.m else i * (R.size > 1)]
            h.exact |= h.variances[i] == 0.0

    cdef int linearize_h(self, Filter *filter) except -1:
        """Hold the measurement that stands for z at the nominal state."""
        cdef int i
        cdef Function h = self.h
        cdef bint curved = False
        cdef bint present = False
        for i in range(h.m):
            present |= not isnan(h.z[i])
        if h.callee.is_function and present and not self.took_tangent_without_P(h):
            if self.reach or h.given_jacobian.target is None:
                copy_belief(filter, filter.now, self.ahead.now)
                filter = self.ahead
                if self.transition:
                    check(step(filter, self.transition, NULL), NULL)
            curved = self.approximate(h, filter)
            if h.jumps:
                if self.iterate():
                    return 0
                self.approximate(h, filter)
        return self.hold_residual(self.nominal, curved)

    cdef inline bint took_tangent_without_P(self, Function g) except -1:
        """Take a compiled function's tangent, if that needs no deviations. It spares a predict."""
        if self.reach or not g.callee.is_compiled or g.callee.evaluator.function.has_guards:
            return False
        memcpy(g.x, self.nominal, g.n * sizeof(double))
        return g.take_exact_tangent()

    cdef bint iterate(self) except -1:
        """Hold h's tangent at the updated x, as the iterated filter does (Bell and Cathey 1993).

        This serves where h has none at the prior's x. Returns whether the iteration converged.
        """
        cdef int i
        cdef Function h = self.h
        cdef double moved, total
        cdef const double *error
        for i in range(h.n):  # off the jump, in no special direction
            h.x[i] += 1e-6 * h.reach(i, 1.0) / (i + M_PI)
        try:
            for _ in range(30):
                h.silence()
                find_tangent(h)
                self.hold_residual(h.x, False)
                check(attempt(self.ahead, NULL, &self.sensor.measurement.components), NULL)
                error, moved, total = self.ahead.trial.new.x, 0.0, 0.0
                for i in range(h.n):
                    if h.widths[i]:
                        moved += fabs(self.nominal[i] + error[i] - h.x[i]) / h.widths[i]
                        total += fabs(error[i]) / h.widths[i]
                    h.x[i] = self.nominal[i] + error[i]
                if moved < 1e-6 * total:
                    return True
        except Exception:  # an iterate has left h's domain
            pass
        finally:
            h.end_silence()
        return False

    cdef double period(self, int i, const double *row) except -1.0:
        """What a whole turn adds to component i, whose row of H this is. 0 if it is not an angle.

        A matrix reads an angle if it adds whole state angles to other states, or scales them alone.
        """
        cdef int j
        cdef double scale = 0.0
        cdef bint alone = True
        if i in self.h.angles:
            return 2.0 * M_PI
        for j in range(0 if self.h.callee.is_function else self.h.n):
            if row[j] and j not in self.f.angles:
                alone = False
            elif row[j] and scale and fabs(row[j]) != scale:
                return 0.0
            elif row[j]:
                scale = fabs(row[j])
        return 2.0 * M_PI * scale if alone or scale == 1.0 else 0.0

    cdef int hold_residual(self, const double *x, bint curved) except -1:
        """Hold z - h(x) + H (x - nominal), for the x at which h has been linearised."""
        cdef int i, j
        cdef Function h = self.h
        cdef Sensor sensor = self.sensor
        cdef Arguments given
        cdef double period
        cdef double *y = h.spare
        cdef const double *H = self.H.data or data_of(self.model_h)
        cdef bint wraps = h.angles or (self.f.angles and not h.callee.is_function)
        for i in range(h.m):
            y[i] = h.z[i]
            if isnan(y[i]):
                continue
            y[i] = difference(y[i], h.value[i] if h.callee.is_function
                              else dot(h.n, H + i * h.n, x, 1, 0.0), ROUNDING)
            period = self.period(i, H + i * h.n) if wraps else 0.0
            if 0.0 < period < 2.0 * fabs(y[i]):
                y[i] = remainder(y[i], period)
            for j in range(0 if x == self.nominal else h.n):
                y[i] += H[i * h.n + j] * (x[j] - self.nominal[j])
            if not isfinite(y[i]):
                if not all_finite(H + i * h.n, h.n):
                    fail(NOT_FINITE, "H")
                fail(OVERFLOW, NULL)
        sensor.measurement.sensor = self.sensor_number
        given.m, given.H, given.R = h.m, self.H, self.R
        if self.H.data or self.R.data or curved:
            sensor.reserve(h.m, True)
        if self.R.data or not curved:  # check R before the added covariance can hide a fault
            status = hold(sensor, &given, 0, y)
            check(status, sensor.culprit)
        if curved:
            add_noise(h, &(sensor if self.R.data else sensor.base).measurement.given)
            given.R = Entry(h.added_covariance, h.m * h.m, 0)
            if hold(sensor, &given, 0, y) != OK:
                refuse_covariance(h)
        return 0


cdef void add_noise(Function h, const Given *given) noexcept:
    cdef int i
    if given.R:
        for i in range(h.m * h.m):
            h.added_covariance[i] += given.R[i]
    else:
        for i in range(h.m):
            h.added_covariance[i * h.m + i] += given.variances[i]


cdef int refuse_covariance(Function g) except -1:
    cdef int i
    for i in range(g.m * g.m):
        if not isfinite(g.added_covariance[i]):
            fail(OVERFLOW, NULL)
    raise ValueError(
        f"the sigma points of {g.callee.name} give a covariance with a negative eigenvalue: choose "
        f"beta >= -alpha**2 * kappa / n, which rules that out"
    ) from None


cdef inline Py_ssize_t size_of(a) noexcept:
    return cnp.PyArray_SIZE(<cnp.ndarray>a) if cnp.PyArray_Check(a) else 1


cdef inline bint is_lone_gap(z) except -1:
    """Whether z stands for a missing measurement of any size."""
    return z is None or (not (cnp.PyArray_Check(z) and cnp.PyArray_NDIM(<cnp.ndarray>z)) and z != z)
