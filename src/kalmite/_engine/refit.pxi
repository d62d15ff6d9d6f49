# One second look at the first measurements, for a filter with Student-t noise.
#
# Early on the posterior is far from Gaussian, and a filter that sums it up after each component
# never forgets the error. So the first ones are kept, and the belief is then replaced by a fit to
# them all: reweighted least squares for the state and Fisher scoring for the log-scale, with the
# smoother as the solver. The scale starts wide and narrows, which steers past local optima.
#
# A filter that learns its scale always needs this. One with a fixed scale needs it only if it began
# on an outlier, and so takes most of the components after it for outliers.
#
# In the history, a Gaussian component stands for each real one. If the scale is learned, a second
# follows it, which stands for what it says about the log-scale.

cdef enum:
    REFIT_COMPONENTS = 32
    REFIT_STATES = 64  # beyond that, the fit would stall one step for seconds
    LOST = 8  # outliers, if they are the majority
    PASSES = 200


cdef int reserve_refit(Filter *filter, int m) except -1:
    """Make room for m components after the last measurement that leaves the history short."""
    cdef StudentState *student = filter.student
    cdef int capacity = REFIT_COMPONENTS + m
    if student.over or capacity <= student.capacity:
        return 0
    if not student.history.rows:
        student.smoother.filter = student.smoother.filter or new_filter(filter.n)
        open_history(&student.history, filter, REFIT_COMPONENTS + 2, 0)
    reserve_inputs(&student.history, filter, 2 * capacity)
    open_smoother(&student.smoother, student.smoother.filter, 2 * capacity, True)
    cdef double *residuals = allocate(capacity * doubles_in(sizeof(Residual)))
    if student.count:
        memcpy(residuals, student.residuals, student.count * sizeof(Residual))
    release(<double *>student.residuals)
    student.residuals, student.capacity = <Residual *>residuals, capacity
    return 0


cdef void note_step(Filter *filter, const Transition *transition,
                    const Components *components) noexcept nogil:
    """Remember a step, between its predict and its update."""
    cdef int i
    cdef StudentState *student = filter.student
    if not student.count:
        copy_belief(filter, filter.now, &student.history.rows[0].belief)
    elif transition:
        student.over = not remember_transition(&student.history, student.smoother.filter,
                                               transition)
    if components:
        student.ignored += student.outliers
    for i in range(components.m if components else 0):
        if not isnan(components.z[i]):
            note_component(student, components.H + i * filter.stride, components.r[i],
                           components.z[i])


cdef void note_component(StudentState *student, const double *h, double r, double z) noexcept nogil:
    remember_component(&student.history, student.work, h)
    if student.index >= 0:
        remember_component(&student.history, student.work,
                           student.identity + student.index * student.work.stride)
    student.residuals[student.count] = Residual(z, r, 0.0, 0.0, 0.0)
    student.count += 1
    student.over |= r == 0.0  # an exact component has no residual to weigh


cdef void refit_if_due(Filter *filter) noexcept nogil:
    """Unless the fit settles, the belief stays as it is."""
    cdef StudentState *student = filter.student
    cdef bint due = student.count >= REFIT_COMPONENTS
    student.over = due
    if student.index < 0:
        due = student.ignored >= LOST and 2 * student.ignored > student.count
    student.over |= due
    if due and refit(student):
        copy_belief(filter, student.smoother.filter.now, filter.now)
        copy(filter.n, student.estimate, filter.now.x)


cdef bint refit(StudentState *student) noexcept nogil:
    """Leave x in `estimate`, and P in the smoother's filter. False if the fit does not settle."""
    cdef int j, _
    cdef Residual *kept
    cdef double log_scale, square, trust, R
    cdef double dof = student.lattice.dof
    cdef double information = 2.0 * dof / (dof + 3.0)  # Fisher's, about the log-scale
    cdef bint floored
    cdef int width = 1 + (student.index >= 0)
    cdef double *r = <double *>student.history.rows[1].components.r
    cdef double *z = <double *>student.history.rows[1].components.z
    cdef double floor = begin_refit(student)
    for j in range(student.count):
        r[j * width], z[j * width] = 1.0, student.residuals[j].z
    for _ in range(PASSES):
        floored = False
        for j in range(student.count):
            kept = student.residuals + j
            floored |= kept.log_scale < floor
            log_scale = max(kept.log_scale, floor)
            # Without the uncertainty, a state that can follow every component would take the
            # scale to zero.
            square = kept.residual * kept.residual + kept.uncertainty
            trust = information * freedom(kept, r[j * width])
            R = min((dof * kept.r * exp(2.0 * log_scale) + square) / (dof + 1.0), 1e300)
            r[j * width] = R
            if width == 2:
                r[2 * j + 1] = 1.0 / trust
                z[2 * j + 1] = log_scale + min(square / R - 1.0, dof) / trust
        if not filter_history(&student.history, student.smoother.filter):
            return False
        if smooth_residuals(student, r) < 2e-3 and not floored:
            break
        floor += log(0.7)
    else:
        return False

    # The weights of the fit are not what the components are worth: P takes Fisher's.
    copy(student.work.n, student.smoother.filter.now.x, student.estimate)
    for j in range(student.count):
        kept = student.residuals + j
        if width == 2:
            r[2 * j + 1] = 1.0 / (information * freedom(kept, r[2 * j]) ** 2)
        r[j * width] = kept.r * exp(2.0 * kept.log_scale) * (dof + 3.0) / (dof + 1.0)
    return filter_history(&student.history, student.smoother.filter)


cdef double begin_refit(StudentState *student) noexcept nogil:
    """Start from a constant at the median component. Returns the log-scale that this needs."""
    cdef int j
    cdef Residual *kept = student.residuals
    for j in range(student.count):
        kept[j].residual = kept[j].z
    cdef double middle = median(kept, student.count)
    for j in range(student.count):
        kept[j].residual = fabs(kept[j].z - middle) / sqrt(kept[j].r)
    cdef double floor = log(median(kept, student.count))
    for j in range(student.count):
        kept[j].residual = kept[j].z - middle
        if student.index >= 0:
            kept[j].log_scale = student.history.rows[0].belief.x[student.index]
    return floor


cdef double smooth_residuals(StudentState *student, const double *r) noexcept nogil:
    """Smooth, and return the largest change, in deviations of the noise or in log-scale."""
    cdef int i, k
    cdef int j = student.count
    cdef int width = 1 + (student.index >= 0)
    cdef Smoother *smoother = &student.smoother
    cdef const Row *row
    cdef const Row *later = NULL
    cdef const double *h
    cdef Residual *kept
    cdef double residual, log_scale
    cdef double change = 0.0
    for k in range(student.history.count - 1, 0, -1):
        row = student.history.rows + k
        if step_back(smoother, later, &row[1].transition, &row[1].components, &row.belief) != OK:
            return INFINITY
        later = row
        log_scale = smoother.smoothed.x[student.index] if width == 2 else 0.0
        for i in range(row.components.m // width - 1, -1, -1):
            j -= 1
            kept, h = student.residuals + j, row.components.H + i * width * student.work.stride
            residual = kept.z - dot(student.work.n, h, smoother.smoothed.x, 1, 0.0)
            change = max(change, fabs(log_scale - kept.log_scale),
                         fabs(residual - kept.residual) / sqrt(r[j * width]))
            kept.residual, kept.log_scale = residual, log_scale
            kept.uncertainty = max(variance_of(student.work, smoother.smoothed, h, student.gains),
                                   0.0)
    return change


cdef inline double freedom(const Residual *kept, double variance) noexcept nogil:
    """The share of a component's noise that the state cannot absorb. Only that shows the scale."""
    return max(1.0 - kept.uncertainty / variance, 0.01)


cdef double median(const Residual *kept, int count) noexcept nogil:
    """The upper median of the residuals."""
    cdef int i, j, below
    cdef double best = -1e308
    for i in range(count):
        below = 0
        for j in range(count):
            below += kept[j].residual < kept[i].residual
        if 2 * below <= count:
            best = max(best, kept[i].residual)
    return best
