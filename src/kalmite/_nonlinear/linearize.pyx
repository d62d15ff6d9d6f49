"""A nonlinear model's predict and update, each turned into a linear one for the kernels."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, fabs, isfinite, isinf, isnan, remainder
from libc.string cimport memcpy

from kalmite._base.inputs cimport (
    LARGEST, as_covariance, as_matrix, as_measurement, check, data_of, fail, floats, left_out,
)
from kalmite._engine.dynamics cimport Overrides
from kalmite._engine.engine cimport attempt, commit
from kalmite._engine.sensor cimport Given
from kalmite._isa.table cimport INFINITE_Z, OK, OVERFLOW, Status
from kalmite._nonlinear.function cimport wrap
from kalmite._nonlinear.tangent cimport find_tangent
from kalmite._nonlinear.unscented cimport cholesky_directions, transform
from kalmite._online.base cimport hold
from kalmite.kernels.linalg cimport difference, dot
from kalmite.kernels.target cimport ROUNDING

from kalmite._nonlinear.model import angle_indices

cnp.import_array()


@cython.final
cdef class Linearizer:
    """Belongs to one filter, and serves one call at a time. It changes only the engine it is given.

    An update is `choose`, `measure` or `expect`, and `observe`.
    """

    def __cinit__(self, model, double reach=0.0, double excess=0.0):
        cdef int i
        self.reach, self.excess = reach, excess
        self.dynamics, self.sensor = model._linear._dynamics, model._linear._sensor
        self.varied = self.dynamics.variation()
        self.model_h, self.model_H, self.model_m = model.h, model.H, model._m
        self.model_angles = model.reading_angles
        self.f, self.h = Function("f", "x", self.dynamics.n), Function("h", "z", self.dynamics.n)
        self.f.resize(self.dynamics.n)
        self.f.callee.aim(model.f)
        self.f.jacobian.aim(model.F)
        self.f.angles = model.state_angles
        for i in range(self.f.n):
            self.f.variances[i] = INFINITY
        for i in range(self.sensor.m):
            self.f.exact |= self.sensor.components.r[i] == 0.0

    cdef bint linearise(self, Function g, Engine engine) except -1:
        """Set g's value and slope at the engine's belief. Returns whether it has a residue too."""
        g.careful = engine.now.factored
        if g.careful:
            engine.read_P(engine.now, g.work)
            g.centre(engine.now.x, g.work, g.n)
        else:
            g.centre(engine.now.x, engine.now.P, engine.stride)
        try:
            if self.reach:
                return self.take_sigma_points(g, engine)
            find_tangent(g)
            return False
        finally:
            g.end_silence()

    cdef bint take_sigma_points(self, Function g, Engine engine) except -1:
        cdef int i
        for i in range(g.n):
            if isinf(g.deviations[i]):
                raise ValueError(
                    f"the sigma points of {g.callee.name} need a finite P, but some states are "
                    f"unknown: give them large variances, or use ExtendedKalmanFilter"
                )
        cholesky_directions(g, engine.now, engine.stride)
        return transform(g, self.reach, self.excess, self.f.angles)

    cdef const Transition *transition(self, Engine engine, Entry Q) except NULL:
        """The linear motion that stands for f at the engine's belief."""
        cdef int i, j
        cdef Function f = self.f
        cdef int n = f.n
        cdef bint curved = False
        cdef Overrides change = Overrides(left_out(), left_out(), Q, left_out(), left_out())
        if f.callee.is_function:
            curved = self.linearise(f, engine)
            change.F = Entry(f.slope, n * n, 0)
        elif not Q.data:
            return &self.dynamics.transition
        cdef Status status = self.varied.vary(&change, 0)
        if status != OK:
            fail(status if self.varied.culprit[0] == b"Q" else OVERFLOW, "Q")
        if curved:
            for i in range(n):
                for j in range(n):
                    f.residue[i * n + j] += self.varied.transition.Q[i * engine.stride + j]
            if self.varied.load_Q(Entry(f.residue, n * n, 0)) != OK:
                refuse_residue(f)
        return &self.varied.transition

    cdef int predict(self, Engine engine, const Transition *transition) except -1:
        """Move the engine by what `transition` has just returned. No Python code runs."""
        check(attempt(engine, transition, NULL), NULL)
        commit(engine)
        if self.f.callee.is_function:
            memcpy(engine.now.x, self.f.value, engine.n * sizeof(double))
        self.wrap_state(engine)
        return 0

    cdef void wrap_state(self, Engine engine) noexcept:
        cdef int i
        for i in self.f.angles:
            engine.now.x[i] = wrap(engine.now.x[i])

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
        return self.h.jacobian.aim(H)

    cdef int measure(self, z, R, angles, const double *x) except -1:
        """`expect`, for a z and R that `floats` has made. They and h must agree on m."""
        cdef Entry R_entry, unused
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
            m = self.model_m if own and self.model_m else size_of(h.invoke(h.callee, x))
        if not 1 <= m <= LARGEST:
            raise ValueError(f"z must have from 1 to {LARGEST} components, got {m}")
        if R is None and self.model_m not in (0, m):
            raise ValueError(
                f"R is required, because this reading has {m} components and the model's R is "
                f"for {self.model_m}"
            )
        if h.jacobian.target is not None and not h.jacobian.is_function:
            as_matrix(h.jacobian.target, "H", m, h.n, -1, &unused)
        if angles is not None:
            h.angles = angle_indices(angles, "reading_angles", m)
        as_covariance(R, "R", m, -1, &R_entry)
        return self.expect(m, R_entry, as_measurement(z, m))

    cdef int expect(self, int m, Entry R, const double *z) except -1:
        """Copy a reading, before any of the user's functions can change it."""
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
        self.R = R if R.data or self.model_m else Entry(self.sensor.given.variances, 1, 0)
        if h.callee.is_function:
            self.H = Entry(h.slope, m * h.n, 0)
        elif h.callee.target is self.model_h:
            self.H = left_out()
        return 0

    cdef void note_variances(self, Entry R) noexcept:
        """Tell h how precisely it is read, which decides how precise its slope must be."""
        cdef int i
        cdef Function h = self.h
        if not R.data:
            R = Entry(self.sensor.given.variances, self.sensor.m, 0)
        h.exact = self.f.exact
        for i in range(h.m):
            h.variances[i] = R.data[i * (h.m + 1) if R.size > h.m else i * (R.size > 1)]
            h.exact |= h.variances[i] == 0.0

    cdef int observe(self, OnlineFilter kf, Engine engine) except -1:
        """Give kf's spare sensor the linear reading that stands for z at the engine's belief."""
        cdef int i
        cdef Function h = self.h
        cdef bint curved = False
        cdef bint is_present = False
        for i in range(h.m):
            is_present |= not isnan(h.z[i])
        if h.callee.is_function and is_present:
            curved = self.linearise(h, engine)
            if h.jumps:
                if self.iterate(kf, engine):
                    return 0
                self.linearise(h, engine)
        return self.hold_linear(kf, engine.now.x, curved)

    cdef bint iterate(self, OnlineFilter kf, Engine engine) except -1:
        """Hold h's tangent at the updated x, as the iterated filter does (Bell and Cathey 1993).

        This serves where h has none at the prior's x. Returns whether the iteration converged.
        """
        cdef int i
        cdef Function h = self.h
        cdef double moved, total
        cdef const double *x
        for i in range(h.n):  # off the jump, in no special direction
            h.x[i] += 1e-6 * h.reach(i, 1.0) / (i + M_PI)
        h.silence()
        try:
            for _ in range(30):
                find_tangent(h)
                self.hold_linear(kf, h.x, False)
                check(attempt(engine, NULL, &kf.sensor.components), NULL)
                x, moved, total = engine.step.new.x, 0.0, 0.0
                for i in range(h.n):
                    if h.widths[i]:
                        moved += fabs(x[i] - h.x[i]) / h.widths[i]
                        total += fabs(x[i] - engine.now.x[i]) / h.widths[i]
                    h.x[i] = x[i]
                if moved < 1e-6 * total:
                    return True
        except Exception:  # an iterate has left h's domain
            pass
        finally:
            h.end_silence()
        return False

    cdef double period(self, int i, const double *row) except -1.0:
        """What a whole turn adds to reading i, whose row of H this is. 0 if it is not an angle.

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

    cdef int hold_linear(self, OnlineFilter kf, const double *x, bint curved) except -1:
        """Hold the innovation at x plus H x, so that the kernels find the same innovation again."""
        cdef int i
        cdef Function h = self.h
        cdef double y, expected, period
        cdef double *z = h.spare
        cdef const double *H = self.H.data or data_of(self.model_h)
        cdef bint wraps = h.angles or (self.f.angles and not h.callee.is_function)
        memcpy(z, h.z, h.m * sizeof(double))
        for i in range(h.m if h.callee.is_function or wraps else 0):
            if isnan(z[i]):
                continue
            expected = dot(h.n, H + i * h.n, x, 1, 0.0)
            y = difference(z[i], h.value[i] if h.callee.is_function else expected, ROUNDING)
            period = self.period(i, H + i * h.n) if wraps else 0.0
            if 0.0 < period < 2.0 * fabs(y):
                z[i] = remainder(y, period) + expected
            elif h.callee.is_function:
                z[i] = y + expected
            if not isfinite(z[i]):
                fail(OVERFLOW, NULL)
        if self.H.data or self.R.data:
            kf.sensor.reserve(h.m, True)
        if not curved:
            return hold(kf, h.m, self.H, self.R, z)
        if self.R.data:  # check it before the residue can hide a fault
            hold(kf, h.m, self.H, self.R, z)
        add_noise(h, &kf.sensor.given if self.R.data else &self.sensor.given)
        try:
            return hold(kf, h.m, self.H, Entry(h.residue, h.m * h.m, 0), z)
        except ValueError:
            refuse_residue(h)


cdef void add_noise(Function h, const Given *given) noexcept:
    cdef int i
    if given.R:
        for i in range(h.m * h.m):
            h.residue[i] += given.R[i]
    else:
        for i in range(h.m):
            h.residue[i * h.m + i] += given.variances[i]


cdef int refuse_residue(Function g) except -1:
    cdef int i
    for i in range(g.m * g.m):
        if not isfinite(g.residue[i]):
            fail(OVERFLOW, NULL)
    raise ValueError(
        f"the sigma points of {g.callee.name} give a covariance with a negative eigenvalue: choose "
        f"beta >= -alpha**2 * kappa / n, which rules that out"
    ) from None


cdef inline Py_ssize_t size_of(a) noexcept:
    return cnp.PyArray_SIZE(<cnp.ndarray>a) if cnp.PyArray_Check(a) else 1


cdef inline bint is_lone_gap(z) except -1:
    """Whether z stands for a missing reading of any size."""
    return z is None or (not (cnp.PyArray_Check(z) and cnp.PyArray_NDIM(<cnp.ndarray>z)) and z != z)
