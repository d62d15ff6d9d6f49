# One filter's step back: in adjoint form (kernels/smoother.pxd) where that keeps its digits, and in
# information form (_isa/information.pxd) elsewhere.

cdef int open_smoother(Smoother *smoother, Filter *filter, int m, bint varying) except -1:
    """For rows of at most m components. `release` its block when it is done."""
    cdef int n = filter.n
    cdef int stride = filter.stride
    cdef BackwardInformation *later = &smoother.later
    smoother.filter, smoother.varying = filter, varying
    cdef double *cursor = allocate((12 * n + 2 * m + 19) * stride + 2 * (n + m))
    release(smoother.block)
    smoother.block = cursor
    smoother.back = carve(&cursor, n * stride)
    smoother.adjoint = carve(&cursor, (n + 1) * stride)
    smoother.step.n, smoother.step.new = n, carve(&cursor, (n + 1) * stride)
    smoother.step.zeros = carve(&cursor, n * stride)
    smoother.step.work = carve(&cursor, (2 * n + 3) * stride)
    smoother.combined.gains = carve(&cursor, n * stride)
    smoother.combined.y, smoother.combined.s = carve(&cursor, stride), carve(&cursor, stride)
    later.H, later.r = carve(&cursor, n * stride), carve(&cursor, stride)
    later.z, later.sensitivity = carve(&cursor, stride), carve(&cursor, stride)
    later.M, later.variances = carve(&cursor, 2 * n * stride), carve(&cursor, stride)
    later.A, later.units = carve(&cursor, 2 * (n + m + 1) * stride), carve(&cursor, 4 * stride)
    later.values, later.weights = carve(&cursor, n + m), carve(&cursor, n + m)
    later.reach = carve(&cursor, 2 * stride)
    later.units[2 * stride] = 1.0
    later.moved, smoother.adjoint_step = True, filter.table.adjoint_step_for(n)
    return 0


cdef void begin_smoothing(Smoother *smoother, int unknown) noexcept nogil:
    """Stand at the last row, where the filter has this many unknown directions left."""
    smoother.later.m, smoother.later.exact, smoother.undetermined = 0, False, unknown


cdef Status step_back(Smoother *smoother, const Row *row, const Transition *transition,
                      const Components *components, const Belief *before) noexcept nogil:
    """Go from a row, with its motion and readings, to the filtered belief before it.

    With no row, it smooths the last one.
    """
    cdef int i, j
    cdef int stride = smoother.filter.stride
    if not row:
        begin_smoothing(smoother, before.unknown if before.factored else 0)
        return combine(smoother, before)
    if smoother.adjoint_form and not before.factored:
        for i in range(smoother.filter.n if smoother.varying or not smoother.have_back else 0):
            for j in range(smoother.filter.n):
                smoother.back[i * stride + j] = transition.F[j * stride + i]
        smoother.have_back = True
        if step_adjoint(smoother, row, components, smoother.back, before):
            return OK
    if smoother.adjoint_form:
        smoother.filter.table.to_information(smoother.filter.n, &row.belief, smoother.adjoint,
                                             &smoother.later)
    smoother.later.filtered = &row.belief
    smoother.later.unknown = before.factored and before.unknown
    if smoother.later.unknown:
        count_lost(smoother, transition, before)
    smoother.filter.table.information_step(smoother.filter.n, transition, components,
                                           &smoother.later)
    smoother.later.moved = smoother.varying
    return combine(smoother, before)


cdef bint step_adjoint(Smoother *smoother, const Row *row, const Components *components,
                       const double *back, const Belief *filtered) noexcept nogil:
    cdef AdjointStep *step = &smoother.step
    step.m, step.H, step.back = components.m, components.H, back
    step.gains, step.y, step.s = row.gains, row.y, row.s
    step.old, step.filtered, step.smoothed = smoother.adjoint, filtered, smoother.filter.trial.prior
    if not smoother.adjoint_step(step):
        return False
    smoother.adjoint, step.new, smoother.smoothed = step.new, smoother.adjoint, step.smoothed
    return True


cdef void count_lost(Smoother *smoother, const Transition *transition,
                     const Belief *filtered) noexcept nogil:
    """No row determines the unknown directions that this motion takes to zero.

    With those that are left at the end, that tells how many the hindsight cannot see. It could
    not tell by itself: its rounding errors look like readings with a very large variance.
    """
    cdef Step step = smoother.filter.trial
    if filtered.unknown > smoother.undetermined:
        step.old, step.transition, step.components = filtered, transition, NULL
        if smoother.filter.table.factored_step(&step) == OK:
            smoother.undetermined += max(filtered.unknown - step.new.unknown, 0)


cdef Status combine(Smoother *smoother, const Belief *filtered) noexcept nogil:
    """Update a filtered belief with the information form, and go on in the adjoint one if it can."""
    cdef BackwardInformation *later = &smoother.later
    cdef Components components = Components(later.m, later.H, later.r, later.sensitivity,
                                            later.z, smoother.combined.s)
    cdef Step step = smoother.filter.trial
    step.old, step.transition, step.components = filtered, NULL, &components
    step.hindsight, step.reach = later.exact, later.reach
    step.gains, step.y, smoother.smoothed = smoother.combined.gains, smoother.combined.y, step.new
    smoother.adjoint_form = False
    if not filtered.factored and smoother.filter.joseph_step(&step):
        memset(smoother.adjoint, 0, (step.n + 1) * smoother.filter.stride * sizeof(double))
        smoother.adjoint_form = step_adjoint(smoother, &smoother.combined, &components, NULL,
                                             filtered)
        return OK
    step.gains, step.y, step.undetermined = NULL, NULL, smoother.undetermined
    return smoother.filter.table.factored_step(&step)
