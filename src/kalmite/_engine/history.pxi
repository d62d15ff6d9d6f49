# Past steps, and the smoother's way back through them.
#
# A series can load any row's transition and measurement again, so its history holds only what each
# step gave. A filter's history holds those inputs too. Its row 0 is the belief before them all.

cdef int open_history(History *history, Filter *filter, Py_ssize_t rows, int m) except -1:
    """Make room for `rows` steps of m components each, for `close_history` to free."""
    cdef Py_ssize_t k
    cdef int n = filter.n
    cdef int stride = filter.stride
    cdef Py_ssize_t size = row_size(filter, m)
    history.block = allocate(rows * (size + doubles_in(sizeof(Row))))
    history.rows, history.capacity = <Row *>(history.block + rows * size), rows
    cdef double *cursor = history.block
    for k in range(rows):
        lay_belief(n, stride, carve(&cursor, belief_rows(n) * stride), &history.rows[k].belief)
        history.rows[k].gains = carve(&cursor, m * stride)
        history.rows[k].y = carve(&cursor, padded(filter.table, 2 * m))
        history.rows[k].s = history.rows[k].y + m
    return 0


cdef void close_history(History *history) noexcept:
    cdef Py_ssize_t k
    for k in range(history.capacity):
        drop_augmented(&history.rows[k].belief)
    release(history.block)
    release(history.transitions)
    release(history.components)


cdef void aim_at_row(Filter *filter, Row *row) noexcept nogil:
    """Have the next step store its gains and innovations, if the adjoint form may need them."""
    filter.trial.gains = NULL if filter.now.factored else row.gains
    filter.trial.y = NULL if filter.now.factored else row.y


cdef void keep_row(Filter *filter, const Components *components, Row *row) noexcept nogil:
    """After that step, keep the rest."""
    copy_belief(filter, filter.now, &row.belief)
    copy(components.m, components.s, row.s)
    filter.trial.gains = filter.trial.y = NULL


cdef int reserve_inputs(History *history, Filter *filter, int total) except -1:
    """Make room for every row's transition, and for `total` components in all the rows."""
    cdef Py_ssize_t k
    cdef int stride = filter.stride
    if not history.transitions:
        history.transitions = allocate(history.capacity * (2 * filter.n + 1) * stride)
        history.count = 2
    cdef double *cursor = allocate((2 * total + 1) * stride + 4 * total)
    cdef double *old = history.components
    cdef double *H = carve(&cursor, total * stride)
    cdef double *gains = carve(&cursor, total * stride)
    cdef Components next = Components(0, H, cursor + stride, cursor, cursor + stride + total,
                                      cursor + stride + 2 * total)
    cdef double *y = next.s + total
    cdef Row *row
    history.components = H
    for k in range(1, history.count):
        row, next.m = history.rows + k, history.rows[k].components.m
        copy(next.m * stride, row.components.H, <double *>next.H)
        row.components, row.gains, row.y, row.s = next, gains, y, next.s
        start_after(stride, row, &next, &gains, &y)
    release(old)
    return 0


cdef void start_after(int stride, const Row *row, Components *next, double **gains,
                      double **y) noexcept nogil:
    """Find where the components of the row after this one lie."""
    cdef const Components *c = &row.components
    next[0] = Components(0, c.H + c.m * stride, c.r + c.m, c.weights, c.z + c.m, c.s + c.m)
    gains[0], y[0] = row.gains + c.m * stride, row.y + c.m


cdef bint remember_transition(History *history, Filter *work,
                              const Transition *transition) noexcept nogil:
    """Begin a row. Transitions with no component between them merge, unless that overflows."""
    cdef int i
    cdef int n = work.n
    cdef int stride = work.stride
    cdef Row *row = history.rows + history.count - history.open
    cdef double *F = history.transitions + (row - history.rows) * (2 * n + 1) * stride
    cdef double *Q = F + n * stride
    cdef double *offset = Q + n * stride
    if not history.open:
        start_after(stride, row - 1, &row.components, &row.gains, &row.y)
        row.transition, row.s = Transition(F, Q, offset, -1, NULL, NULL), row.components.s
        copy(n * stride, transition.F, F)
        copy(n * stride, transition.Q, Q)
        if transition.offset:
            copy(n, transition.offset, offset)
        history.count, history.open = history.count + 1, True
        return True
    # The offset and Q move as x and P do.
    copy(n, offset, work.now.x)
    copy(n * stride, Q, work.now.P)
    clear(n, lowest_of(work.now))
    work.now.factored = False
    if attempt(work, transition, NULL) != OK:
        return False
    copy(n, work.trial.new.x, offset)
    copy(n * stride, work.trial.new.P, Q)
    cdef int down = F_down(work.table, n)
    for i in range(n):  # and so does each column of F
        copy_lane(n, F + i * F_across(work.table, n), down, work.now.x, 1)
        times_F(work, transition.F, work.now.x, lowest_of(work.now))
        copy_lane(n, lowest_of(work.now), 1, F + i * F_across(work.table, n), down)
    return True


cdef void remember_component(History *history, Filter *filter, const double *h) noexcept nogil:
    """Add a component to the last row. Its r and z are left to the caller."""
    cdef Components *components = &history.rows[history.count - 1].components
    copy(filter.n, h, <double *>components.H + components.m * filter.stride)
    components.m, history.open = components.m + 1, False


cdef void times_F(Filter *filter, const double *F, const double *v, double *out) noexcept nogil:
    """out = F v, for a transition's F."""
    cdef int i
    for i in range(filter.n):
        out[i] = dot(filter.n, v, F + i * F_down(filter.table, filter.n),
                     F_across(filter.table, filter.n), 0.0)


cdef bint filter_history(History *history, Filter *filter) noexcept nogil:
    """Take a filter through a history's own inputs, and keep what each step gives."""
    cdef Py_ssize_t k
    cdef Row *row
    cdef Measurement measurement
    cdef Components *c = &measurement.components
    copy_belief(filter, &history.rows[0].belief, filter.now)
    for k in range(1, history.count):
        row = history.rows + k
        c[0] = row.components
        filter.table.sensitivity(filter.n, c.m, c.H, c.r, <double *>c.weights)
        aim_at_row(filter, row)
        if step(filter, &row.transition if k > 1 else NULL, &measurement) != OK:
            return False
        keep_row(filter, c, row)
    return True


# ---- The smoother: in adjoint form (kernels/smoother.pxd) where that keeps its digits, and in
# information form (_isa/information.pxd) elsewhere. ----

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
    """Go from a row, with its transition and components, to the filtered belief before it.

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
    """No row determines the unknown directions that this transition takes to zero.

    With those that are left at the end, that tells how many the information form cannot see. It
    could not tell by itself: its rounding errors look like components with a very large variance.
    """
    cdef Step step = smoother.filter.trial
    if filtered.unknown > smoother.undetermined:
        step.old, step.transition, step.components = filtered, transition, NULL
        if smoother.filter.table.factored_step(&step) == OK:
            smoother.undetermined += max(filtered.unknown - step.new.unknown, 0)


cdef Status combine(Smoother *smoother, const Belief *filtered) noexcept nogil:
    """Update a filtered belief with the information form. Go on in adjoint form if possible."""
    cdef BackwardInformation *later = &smoother.later
    cdef Components components = Components(later.m, later.H, later.r, later.sensitivity,
                                            later.z, smoother.combined.s)
    cdef Step step = smoother.filter.trial
    step.old, step.transition, step.components = filtered, NULL, &components
    step.hindsight, step.reach = later.exact, later.reach
    step.gains, step.y, smoother.smoothed = smoother.combined.gains, smoother.combined.y, step.new
    smoother.adjoint_form = False
    if not filtered.factored and smoother.filter.plain_step(&step):
        memset(smoother.adjoint, 0, (step.n + 1) * smoother.filter.stride * sizeof(double))
        smoother.adjoint_form = step_adjoint(smoother, &smoother.combined, &components, NULL,
                                             filtered)
        return OK
    step.gains, step.y, step.undetermined = NULL, NULL, smoother.undetermined
    return smoother.filter.table.factored_step(&step)
