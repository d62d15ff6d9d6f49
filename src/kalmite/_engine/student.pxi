# The step with Student-t noise: one component at a time, to the posterior's mean and covariance.
#
# A component sees the state only through two numbers, the log-scale and h . x. So the update takes
# their variance out of P, asks kernels/student_scale.pxd for their posterior, and puts that back.

cdef Status student_step(Filter *filter, const Transition *transition,
                         Measurement *measurement) noexcept nogil:
    cdef StudentState *student = filter.student
    cdef double log_likelihood = 0.0
    cdef Status status = attempt(filter, transition, NULL) if transition else OK
    if status == OK and measurement:
        copy_belief(filter, filter.trial.new if transition else filter.now, student.work.now)
        status = student_update(student, measurement, &log_likelihood)
    if status != OK:
        return status
    if transition:
        commit(filter)
    if not student.over:
        note_step(filter, transition, &measurement.components if measurement else NULL)
    if measurement:
        commit_equivalent(student, filter, measurement)
        filter.update.log_likelihood = log_likelihood
        copy_belief(filter, student.work.now, filter.now)
    if not student.over:
        refit_if_due(filter)
    return OK


cdef Status student_update(StudentState *student, Measurement *measurement,
                           double *total) noexcept nogil:
    """Take each component into `work`, and leave its equivalent variance in `whitened`.

    Adds their log-likelihood to `total`.
    """
    cdef int i
    cdef Status status
    cdef ScalarPosterior posterior
    cdef const Components *components = &measurement.components
    if measurement.given.R:
        return CORRELATED
    if student.index >= 0 and is_unknown(student.work, student.work.now, student.index):
        return UNKNOWN_SCALE
    student.outliers = 0
    for i in range(components.m):
        measurement.whitened[i] = components.r[i]
        if isinf(components.z[i]):
            return INFINITE_Z
        if isnan(components.z[i]):
            continue
        status = student_component(student, components.H + i * student.work.stride, components.r[i],
                                   components.z[i], &posterior)
        if status != OK:
            return status
        total[0] += posterior.log_density
        measurement.whitened[i] = posterior.equivalent if posterior.equivalent < 1e300 else 1e300
    return OK


cdef void commit_equivalent(StudentState *student, Filter *filter,
                            Measurement *measurement) noexcept nogil:
    """Commit the equivalent Gaussian update, from which K, S and nis are worked out."""
    measurement.given.variances = measurement.components.r = measurement.whitened
    measurement.varied = True
    cdef Components *components = &measurement.components
    components.weights = student.sensitivity
    filter.table.sensitivity(filter.n, components.m, components.H, components.r,
                             student.sensitivity)
    if attempt(filter, NULL, components) != OK:
        filter.trial.nis = INFINITY
    commit(filter)


cdef Status student_component(StudentState *student, const double *h, double r, double z,
                              ScalarPosterior *posterior) noexcept nogil:
    cdef ScalarPrior q = ScalarPrior(&student.lattice, 0.0, 0.0, 0.0, 0.0, 0.0)
    cdef Status status = OK
    if r == 0.0:
        status = pin(student, h, z, student.gains, &q.a)
        posterior.log_density = log_density(student.work.trial.nis, log(student.row[0]),
                                            student.work.trial.scored)
        posterior.equivalent = 0.0
        return status
    q.y = z - dot(student.work.n, h, student.work.now.x, 1, 0.0)
    q.log_scale = 0.5 * log(r)
    if student.index >= 0:
        q.log_scale += student.work.now.x[student.index]
    if not isfinite(q.y):
        return OVERFLOW
    if student.index < 0 and is_starting(student, h, &q):
        status = take_at_start(student, h, z, &q, posterior)
    elif student.work.now.factored or not take_on_P(student, h, &q, posterior):
        status = take_on_factors(student, h, &q, posterior)
    student.outliers += q.y * q.y > 25.0 * (q.a + r)
    return status


cdef bint is_starting(StudentState *student, const double *h, ScalarPrior *q) noexcept nogil:
    """Whether the belief is in augmented form, or h sees an unknown state. If so, set q.a."""
    cdef const Belief *now = student.work.now
    if not (now.factored and (now.unknown or now.augmented)):
        return False
    q.a = variance_of(student.work, now, h, student.gains)
    return now.augmented or isinf(q.a)


cdef Status take_at_start(StudentState *student, const double *h, double z, const ScalarPrior *q,
                          ScalarPosterior *posterior) noexcept nogil:
    """The update as a Gaussian component, which keeps its digits however faintly h sees a state.

    It gives the posterior's mean and variance, except that it cannot make the variance grow.
    """
    posterior[0] = first_sight(q, 1.0) if isinf(q.a) else scalar_posterior(q)
    cdef double r = min(posterior.equivalent, 1e300)
    cdef double v = posterior.variance
    if v < 0.999 * q.a < INFINITY:
        z -= q.y * (r / (q.a + r) - v / (q.a - v) * (q.a / (q.a + r)))
        r = v / (1.0 - v / q.a)
    cdef Components component = Components(1, h, &r, student.weights, &z, student.row)
    cdef Status status = attempt(student.work, NULL, &component)
    commit(student.work)
    if isinf(q.a):
        posterior.log_density = -0.5 * (log(student.row[0]) + student.work.trial.log_excess)
    return status


cdef bint take_on_P(StudentState *student, const double *h, ScalarPrior *q,
                    ScalarPosterior *posterior) noexcept nogil:
    """The update on plain P. If that would lose digits, it changes nothing and is false."""
    cdef int i, j
    cdef int n = student.work.n
    cdef int stride = student.work.stride
    cdef double *x = student.work.now.x
    cdef double *P = student.work.now.P
    cdef double *first = student.gains
    cdef double *second = student.gains + stride
    cdef double size = 0.0
    cdef double along_first, along_second
    cdef double variance = P[student.index * (stride + 1)] if student.index >= 0 else 0.0
    q.spread = sqrt(variance)
    clear(n, first)
    if q.spread > 0.0:
        scale(n, 1.0 / q.spread, P + student.index * stride, first)
    q.slope = dot(n, h, first, 1, 0.0)
    for i in range(n):
        second[i] = dot(n, h, P + i * stride, 1, -q.slope * first[i])
        size += h[i] * h[i] * P[i * stride + i]
    q.a = dot(n, h, second, 1, 0.0)
    if not size < LIMIT * q.a:
        return False
    posterior[0] = scalar_posterior(q)
    if not (size < LIMIT * posterior.variance < INFINITY and LIMIT * posterior.t_variance > 1.0):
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


cdef Status take_on_factors(StudentState *student, const double *h, ScalarPrior *q,
                            ScalarPosterior *posterior) noexcept nogil:
    """The update on factors: exact observations of the two numbers, then a predict."""
    cdef int n = student.work.n
    cdef int stride = student.work.stride
    cdef double *first = student.gains
    cdef double *second = student.gains + stride
    cdef double variance = 0.0
    cdef Status status = OK
    clear(n, first)
    if student.index >= 0:
        status = pin(student, student.identity + student.index * stride,
                     student.work.now.x[student.index], first, &variance)
    if status == OK:
        status = pin(student, h, dot(n, h, student.work.now.x, 1, 0.0), second, &q.a)
    if status != OK:
        return status
    q.spread = sqrt(variance)
    scale(n, q.spread, first, first)
    q.slope = dot(n, h, first, 1, 0.0)
    posterior[0] = first_sight(q, student.row[0]) if isinf(q.a) else scalar_posterior(q)

    # Split the posterior covariance of the two into independent parts.
    cdef double lean = (posterior.covariance / posterior.t_variance
                        if posterior.t_variance > 0.0 else 0.0)
    cdef double *w = student.weights
    axpy(n, -q.slope, second, first)
    scale(n, posterior.t, first, student.row)
    axpy(n, posterior.shift, second, student.row)
    axpy(n, lean, second, first)
    clear(stride, w)
    cdef Transition transition = Transition(student.identity, NULL, student.row, 2, first, w)
    if n == 1:  # a row holds one weight
        w[0] = posterior.t_variance * first[0] ** 2 + (
            max(posterior.variance - lean * posterior.covariance, 0.0) * second[0] ** 2)
        transition.rank, transition.G = 1, student.identity
    else:
        w[0] = posterior.t_variance
        w[1] = max(posterior.variance - lean * posterior.covariance, 0.0)
    if not (isfinite(posterior.variance) and isfinite(posterior.t_variance)):
        return OVERFLOW
    status = attempt(student.work, &transition, NULL)
    commit(student.work)
    return status


cdef Status pin(StudentState *student, const double *h, double z, double *gain,
                double *variance) noexcept nogil:
    """Take in an exact observation of h . x, whose variance before it may be zero or infinite.

    The belief stays factored, and `row[0]` holds what its s is to a likelihood.
    """
    cdef double r = 0.0
    cdef int unknown = student.work.now.unknown if student.work.now.factored else 0
    cdef Components exact = Components(1, h, &r, student.weights, &z, student.row)
    student.work.trial.old, student.work.trial.transition = student.work.now, NULL
    student.work.trial.components, student.work.trial.gains = &exact, gain
    cdef Status status = student.work.table.factored_step(&student.work.trial)
    commit(student.work)
    student.work.now.factored = True
    variance[0] = (INFINITY if student.work.now.unknown < unknown
                   else student.row[0] if student.work.trial.scored else 0.0)
    return status


cdef bint is_unknown(Filter *filter, const Belief *belief, int index) noexcept nogil:
    cdef int k
    for k in range(belief.unknown if belief.factored else 0):
        if belief.A[k * filter.stride + index] != 0.0:
            return True
    return False


cdef ScalarPosterior first_sight(const ScalarPrior *q, double coefficient) noexcept nogil:
    """The posterior when nothing was known about h . x: it is the noise, about z.

    With 2 degrees of freedom or fewer its variance is infinite, and a filter that kept to that
    would never learn. So it is at most LIMIT squared scales, from which later components narrow it.
    """
    cdef double dof = q.lattice.dof
    cdef double factor = dof / (dof - 2.0) * exp(2.0 * q.spread ** 2) if dof > 2.0 else INFINITY
    cdef double variance = min(factor, LIMIT) * exp(2.0 * q.log_scale)
    return ScalarPosterior(-0.5 * log(coefficient), 0.0, 1.0, q.y, variance, 0.0, variance)


cdef int open_student(Filter *filter, noise, Sensor sensor) except -1:
    """Give a filter the state of the user's `noise` on a model's sensor."""
    cdef int i
    cdef int n = filter.n
    cdef int stride = filter.stride
    from kalmite._engine.robust import log_scale_of

    cdef int index = log_scale_of(noise, n)
    if sensor.measurement.given.R:
        fail(CORRELATED, NULL)
    if index >= 0 and is_unknown(filter, filter.now, index):
        fail(UNKNOWN_SCALE, NULL)
    cdef double *cursor = allocate((n + 6) * stride + doubles_in(sizeof(StudentState)))
    cdef StudentState *student = <StudentState *>(cursor + (n + 6) * stride)
    filter.student, student.index, student.over = student, index, n > REFIT_STATES
    student.identity, student.gains = carve(&cursor, n * stride), carve(&cursor, 2 * stride)
    student.row, student.weights = carve(&cursor, stride), carve(&cursor, stride)
    student.sensitivity, student.estimate = carve(&cursor, stride), cursor
    for i in range(n):
        student.identity[i * stride + i] = 1.0
    student.work = new_filter(n)
    if index < 0:
        student.lattice = lattice_for(noise.dof, 0.6, 1e-7)
    else:  # each update sums several lattices, and the rule across them is the coarser part
        student.lattice = lattice_for(noise.dof, 0.9, 1e-4)
    return 0


cdef void free_student(StudentState *student) noexcept:
    if student:
        close_history(&student.history)
        release(student.smoother.block)
        release(<double *>student.residuals)
        free_filter(student.smoother.filter)
        free_filter(student.work)
        release(student.identity)
