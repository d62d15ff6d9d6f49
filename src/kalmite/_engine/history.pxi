# Past steps, as the smoother needs them.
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
