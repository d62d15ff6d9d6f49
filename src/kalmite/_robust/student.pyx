"""The Student-t update: one component at a time, to the mean and covariance of the posterior.

A reading sees the state only through two numbers, the log-scale and h . x. So the update takes
their variance out of P, asks student_scale.pxd for their posterior, and puts that back in.
"""

cimport cython
from libc.math cimport INFINITY, exp, isfinite, isinf, isnan, log, sqrt

from kalmite._base.memory cimport allocate, carve, release
from kalmite._engine.diagnostics cimport covariance_of, log_density, spread_of
from kalmite._engine.engine cimport Engine, attempt, commit
from kalmite._engine.sensor cimport Sensor
from kalmite._isa.table cimport (
    INFINITE_Z, NOT_FINITE, OK, OVERFLOW, Belief, Components, Status, Transition,
)
from kalmite._robust.refit cimport Refit
from kalmite._robust.update cimport RobustUpdate
from kalmite.kernels.linalg cimport axpy, clear, dot, scale
from kalmite.kernels.student_scale cimport ScalarPosterior, ScalarPrior, scalar_posterior
from kalmite.kernels.student_t cimport Lattice, lattice_for
from kalmite.kernels.target cimport LIMIT

from kalmite import _storage
from kalmite._robust.noise import StudentT

cdef const char *CORRELATED = (
    "R must be diagonal with StudentT noise, which gives each component an independent error"
)
cdef const char *UNKNOWN_SCALE = (
    "the state that log_scale names must have a finite variance: give P0, with about 4 for it"
)


@cython.final
cdef class Student(RobustUpdate):
    cdef Lattice lattice
    cdef int index  # of the log-scale in the state, or -1
    cdef Engine work  # holds the belief until every component has gone in
    cdef Refit refit
    cdef int outliers  # among the last update's components
    cdef double *block
    cdef double *identity
    cdef double *gains  # two rows: how x follows the log-scale, then h . x given the log-scale
    cdef double *row
    cdef double *weights
    cdef double *sensitivity  # of the last update's equivalent readings

    def __cinit__(self, noise, Engine engine not None, Sensor sensor not None):
        cdef int i
        cdef int n = engine.n
        if not isinstance(noise, StudentT):
            raise TypeError(f"noise must be a kalmite.StudentT or None, got {noise!r}")
        if noise.log_scale is not None and not 0 <= noise.log_scale < n:
            raise ValueError(
                f"log_scale must be the index of a state, 0 to {n - 1}, got {noise.log_scale}"
            )
        self.noise, self.work = noise, Engine(n)
        if noise.log_scale is None:
            self.index, self.lattice = -1, lattice_for(noise.dof, 0.6, 1e-7)
        else:  # each update sums several lattices, and the rule across them is the coarser part
            self.index, self.lattice = noise.log_scale, lattice_for(noise.dof, 0.9, 1e-4)
        self.refit = Refit(n, self.index, self.lattice.dof)
        if sensor.given.R:
            raise ValueError(CORRELATED.decode())
        if self.index >= 0 and is_unknown(engine, engine.now, self.index):
            raise ValueError(UNKNOWN_SCALE.decode())
        self.block = allocate((n + 5) * engine.stride)
        cdef double *cursor = self.block
        self.identity = carve(&cursor, n * engine.stride)
        self.gains = carve(&cursor, 2 * engine.stride)
        self.row = carve(&cursor, engine.stride)
        self.weights = carve(&cursor, engine.stride)
        self.sensitivity = cursor
        for i in range(n):
            self.identity[i * engine.stride + i] = 1.0

    def __dealloc__(self):
        release(self.block)

    cdef int reserve(self, Sensor sensor, int m) except -1:
        return self.refit.reserve(m)

    cdef void interrupt(self) noexcept nogil:
        self.refit.interrupt()

    cdef Status advance(self, Engine engine, const Transition *transition,
                        Sensor sensor) noexcept nogil:
        cdef Status status = attempt(engine, transition, NULL) if transition else OK
        self.refusal = NULL
        if status == OK and sensor is not None:
            engine.copy_belief(engine.step.new if transition else engine.now, self.work.now)
            status = self.update(sensor)
        if status != OK:
            return status
        if transition:
            commit(engine)
            self.refit.note_motion(transition)
        if sensor is not None:
            self.refit.note_readings(engine.now, &sensor.components, self.outliers)
            self.describe(engine, sensor)
            engine.copy_belief(self.work.now, engine.now)
            self.refit.replace(engine.now)
        return OK

    cdef Status update(self, Sensor sensor) noexcept nogil:
        """Take each component into `work`, and leave its equivalent variance in `whitened`."""
        cdef int i
        cdef Status status
        cdef ScalarPosterior posterior
        cdef double total = 0.0
        cdef const Components *components = &sensor.components
        if sensor.given.R:
            self.refusal = CORRELATED
        elif self.index >= 0 and is_unknown(self.work, self.work.now, self.index):
            self.refusal = UNKNOWN_SCALE
        if self.refusal:
            return NOT_FINITE
        self.outliers = 0
        for i in range(components.m):
            sensor.whitened[i] = components.r[i]
            if isinf(components.z[i]):
                return INFINITE_Z
            if isnan(components.z[i]):
                continue
            status = self.take(components.H + i * sensor.stride, components.r[i], components.z[i],
                               &posterior)
            if status != OK:
                return status
            total += posterior.log_density
            sensor.whitened[i] = posterior.equivalent if posterior.equivalent < 1e300 else 1e300
        self.log_likelihood = total
        return OK

    cdef void describe(self, Engine engine, Sensor sensor) noexcept nogil:
        """Commit the equivalent Gaussian update, from which K, S and nis are worked out."""
        sensor.given.variances = sensor.components.r = sensor.whitened
        sensor.varied = True
        cdef Components *components = &sensor.components
        components.weights = self.sensitivity
        engine.table.sensitivity(engine.n, components.m, components.H, components.r,
                                 self.sensitivity)
        if attempt(engine, NULL, components) != OK:
            engine.step.nis = INFINITY
        commit(engine)

    cdef Status take(self, const double *h, double r, double z,
                     ScalarPosterior *posterior) noexcept nogil:
        cdef ScalarPrior q = ScalarPrior(&self.lattice, 0.0, 0.0, 0.0, 0.0, 0.0)
        cdef Status status = OK
        if r == 0.0:
            status = self.pin(h, z, self.gains, &q.a)
            posterior.log_density = log_density(self.work.step.nis, log(self.row[0]),
                                                self.work.step.scored)
            posterior.equivalent = 0.0
            return status
        q.y = z - dot(self.work.n, h, self.work.now.x, 1, 0.0)
        q.log_scale = 0.5 * log(r) + (self.work.now.x[self.index] if self.index >= 0 else 0.0)
        if not isfinite(q.y):
            return OVERFLOW
        if self.index < 0 and self.is_starting(h, &q):
            status = self.take_at_start(h, z, &q, posterior)
        elif self.work.now.factored or not self.take_plainly(h, &q, posterior):
            status = self.take_carefully(h, &q, posterior)
        self.outliers += q.y * q.y > 25.0 * (q.a + r)
        return status

    cdef bint is_starting(self, const double *h, ScalarPrior *q) noexcept nogil:
        """Whether the belief is in augmented form, or h sees an unknown state. If so, set q.a."""
        cdef const Belief *now = self.work.now
        if not (now.factored and (now.unknown or now.augmented)):
            return False
        spread_of(self.work.n, self.work.stride, now, h, self.gains)
        q.a = covariance_of(self.work.n, now, h, self.gains, self.gains)
        return now.augmented or isinf(q.a)

    cdef Status take_at_start(self, const double *h, double z, const ScalarPrior *q,
                              ScalarPosterior *posterior) noexcept nogil:
        """The update as a Gaussian reading, which keeps its digits however faintly h sees a state.

        It gives the posterior's mean and variance, except that it cannot make the variance grow.
        """
        posterior[0] = first_sight(q, 1.0) if isinf(q.a) else scalar_posterior(q)
        cdef double r = min(posterior.equivalent, 1e300)
        cdef double v = posterior.variance
        if v < 0.999 * q.a < INFINITY:
            z -= q.y * (r / (q.a + r) - v / (q.a - v) * (q.a / (q.a + r)))
            r = v / (1.0 - v / q.a)
        cdef Components reading = Components(1, h, &r, self.weights, &z, self.row)
        cdef Status status = attempt(self.work, NULL, &reading)
        commit(self.work)
        if isinf(q.a):
            posterior.log_density = -0.5 * (log(self.row[0]) + self.work.step.log_excess)
        return status

    cdef bint take_plainly(self, const double *h, ScalarPrior *q,
                           ScalarPosterior *posterior) noexcept nogil:
        """The update on plain P. If that would lose digits, it changes nothing and is false."""
        cdef int i, j
        cdef int n = self.work.n
        cdef int stride = self.work.stride
        cdef double *x = self.work.now.x
        cdef double *P = self.work.now.P
        cdef double *first = self.gains
        cdef double *second = self.gains + stride
        cdef double size = 0.0
        cdef double along_first, along_second
        cdef double variance = P[self.index * (stride + 1)] if self.index >= 0 else 0.0
        q.spread = sqrt(variance)
        clear(n, first)
        if q.spread > 0.0:
            scale(n, 1.0 / q.spread, P + self.index * stride, first)
        q.slope = dot(n, h, first, 1, 0.0)
        for i in range(n):
            second[i] = dot(n, h, P + i * stride, 1, -q.slope * first[i])
            size += h[i] * h[i] * P[i * stride + i]
        q.a = dot(n, h, second, 1, 0.0)
        if not size < LIMIT * q.a:
            return False
        posterior[0] = scalar_posterior(q)
        if not (size < LIMIT * posterior.variance < INFINITY
                and LIMIT * posterior.t_variance > 1.0):
            return False

        # With x = first t + second (h . x) + the rest, only the covariance of those two changes.
        scale(n, 1.0 / q.a, second, second)
        axpy(n, -q.slope, second, first)
        cdef double tt = posterior.t_variance - 1.0
        cdef double cross = posterior.covariance - q.slope
        cdef double squares = posterior.variance - q.a - q.slope * q.slope
        for i in range(n):
            x[i] += first[i] * posterior.t + second[i] * posterior.shift
            along_first = first[i] * tt + second[i] * cross
            along_second = first[i] * cross + second[i] * squares
            for j in range(i + 1):
                P[i * stride + j] += along_first * first[j] + along_second * second[j]
                P[j * stride + i] = P[i * stride + j]
        return True

    cdef Status take_carefully(self, const double *h, ScalarPrior *q,
                               ScalarPosterior *posterior) noexcept nogil:
        """The update on factors: exact readings of the two numbers, then a predict."""
        cdef int n = self.work.n
        cdef int stride = self.work.stride
        cdef double *first = self.gains
        cdef double *second = self.gains + stride
        cdef double variance = 0.0
        cdef Status status = OK
        clear(n, first)
        if self.index >= 0:
            status = self.pin(self.identity + self.index * stride, self.work.now.x[self.index],
                              first, &variance)
        if status == OK:
            status = self.pin(h, dot(n, h, self.work.now.x, 1, 0.0), second, &q.a)
        if status != OK:
            return status
        q.spread = sqrt(variance)
        scale(n, q.spread, first, first)
        q.slope = dot(n, h, first, 1, 0.0)
        posterior[0] = first_sight(q, self.row[0]) if isinf(q.a) else scalar_posterior(q)

        # Split the posterior covariance of the two into independent parts.
        cdef double lean = (posterior.covariance / posterior.t_variance
                            if posterior.t_variance > 0.0 else 0.0)
        cdef double *w = self.weights
        axpy(n, -q.slope, second, first)
        scale(n, posterior.t, first, self.row)
        axpy(n, posterior.shift, second, self.row)
        axpy(n, lean, second, first)
        clear(stride, w)
        cdef Transition transition = Transition(self.identity, NULL, self.row, 2, first, w)
        if n == 1:  # a row holds one weight
            w[0] = posterior.t_variance * first[0] ** 2 + (
                max(posterior.variance - lean * posterior.covariance, 0.0) * second[0] ** 2)
            transition.rank, transition.G = 1, self.identity
        else:
            w[0] = posterior.t_variance
            w[1] = max(posterior.variance - lean * posterior.covariance, 0.0)
        if not (isfinite(posterior.variance) and isfinite(posterior.t_variance)):
            return OVERFLOW
        status = attempt(self.work, &transition, NULL)
        commit(self.work)
        return status

    cdef Status pin(self, const double *h, double z, double *gain, double *variance) noexcept nogil:
        """Take in an exact reading of h . x, whose variance before it may be zero or infinite.

        The belief stays factored, and `row[0]` holds what the reading's s is to a likelihood.
        """
        cdef double r = 0.0
        cdef int unknown = self.work.now.unknown if self.work.now.factored else 0
        cdef Components exact = Components(1, h, &r, self.weights, &z, self.row)
        self.work.step.old, self.work.step.transition = self.work.now, NULL
        self.work.step.components, self.work.step.gains = &exact, gain
        cdef Status status = self.work.table.factored_step(&self.work.step)
        commit(self.work)
        self.work.now.factored = True
        variance[0] = (INFINITY if self.work.now.unknown < unknown
                       else self.row[0] if self.work.step.scored else 0.0)
        return status

    cdef dict save(self, Engine engine):
        saved = RobustUpdate.save(self, engine)
        saved["refit"] = self.refit.save()
        return saved

    cdef int load(self, Engine engine, saved) except -1:
        RobustUpdate.load(self, engine, saved)
        return self.refit.load(_storage.fields(saved["refit"]))


cdef bint is_unknown(Engine engine, const Belief *belief, int index) noexcept nogil:
    cdef int k
    for k in range(belief.unknown if belief.factored else 0):
        if belief.A[k * engine.stride + index] != 0.0:
            return True
    return False


cdef ScalarPosterior first_sight(const ScalarPrior *q, double coefficient) noexcept nogil:
    """The posterior when nothing was known about h . x: it is the noise, about the reading.

    With 2 degrees of freedom or fewer its variance is infinite, and a filter that kept to that
    would never learn. So it is at most LIMIT squared scales, from which later readings narrow it.
    """
    cdef double dof = q.lattice.dof
    cdef double factor = dof / (dof - 2.0) * exp(2.0 * q.spread ** 2) if dof > 2.0 else INFINITY
    cdef double variance = min(factor, LIMIT) * exp(2.0 * q.log_scale)
    return ScalarPosterior(-0.5 * log(coefficient), 0.0, 1.0, q.y, variance, 0.0, variance)
