# A filter's memory, and its belief as users give it and see it.

cdef Filter *new_filter(int n) except NULL:
    """A filter with x = 0 and P = 0, for `free_filter`."""
    cdef int i
    cdef const Table *table = table_for(n)
    cdef int stride = padded(table, n)
    cdef size_t size = (4 * belief_rows(n) + work_rows(n)) * stride
    cdef double *cursor = allocate(size + doubles_in(sizeof(Filter)))
    cdef Filter *filter = <Filter *>(cursor + size)
    filter.n, filter.stride, filter.table = n, stride, table
    filter.plain_step = table.joseph_step_for(n)
    for i in range(4):
        lay_belief(n, stride, carve(&cursor, belief_rows(n) * stride), &filter.beliefs[i])
    filter.now, filter.prior = &filter.beliefs[0], &filter.beliefs[1]
    filter.trial.new, filter.trial.prior = &filter.beliefs[2], &filter.beliefs[3]
    filter.trial.n, filter.trial.work, filter.update.log_likelihood = n, cursor, NAN
    return filter


cdef Filter *filter_for(Source source) except NULL:
    """A `new_filter` that knows the model's own sensor and Q, for the steps that lack them."""
    cdef Filter *filter = new_filter(source.dynamics.n)
    filter.trial.weights = source.sensor.base.measurement.components.weights
    if not source.estimate:  # the rounding errors in a numerical H would pass for a share in Q
        filter.trial.Q = source.dynamics.transition.Q
    return filter


cdef void free_filter(Filter *filter) noexcept:
    cdef int i
    if filter:
        free_gate(filter.gate)
        free_student(filter.student)
        for i in range(4):
            drop_augmented(&filter.beliefs[i])
        release(filter.beliefs[0].x)


cdef int start_filter(Filter *filter, x0, P0) except -1:
    """Begin from x0 (None: zeros) and P0 (None: nothing is known)."""
    cdef Entry x, P
    x0 = floats(0.0 if x0 is None else x0, "x0")
    variances = floats(INFINITY if P0 is None else P0, "P0")
    as_vector(x0, "x0", filter.n, -1, &x)
    as_covariance(variances, "P0", filter.n, -1, &P)
    if not all_finite(x.data, filter.n):
        fail(NOT_FINITE, "x0")
    memcpy(filter.now.x, x.data, filter.n * sizeof(double))
    check(set_P(filter, P), "P0")
    filter.fresh = P0 is None
    return 0


cdef int make_robust(Filter *filter, Source source, gate, noise) except -1:
    """Give a started filter the user's `gate` or `noise`, either of which may be None."""
    if gate is not None and noise is not None:
        raise ValueError(
            "gate and noise cannot be combined: the gate's limit holds for Gaussian noise alone, "
            "and StudentT discounts outliers by itself"
        )
    if gate is not None:
        open_gate(&filter.gate, gate, source.sensor.base)
    if noise is not None:
        open_student(filter, noise, source.sensor.base)
    return reserve_components(filter, source.sensor.m)


cdef int reserve_components(Filter *filter, int m) except -1:
    """Make room for a measurement of m components."""
    if filter.gate:
        reserve_gate(filter.gate, m)
    return reserve_refit(filter, m) if filter.student else 0


def checked_start(int n, x0, P0):
    """x0 and P0 as read-only arrays of full shape. P0 stays None if it is."""
    cdef Filter *filter = new_filter(n)
    try:
        start_filter(filter, x0, P0)
        P = new_array(2, n, n)
        read_P(filter, filter.now, data_of(P))
        return unpadded(filter.now.x, 1, n, 0, 1)[0], None if P0 is None else frozen(P)
    finally:
        free_filter(filter)


cdef Status set_P(Filter *filter, Entry P) noexcept nogil:
    """An infinite variance marks an unknown state. On failure nothing changes.

    Infinities cannot say which mixes of unknown states are known, so a P that only repeats
    what the belief shows leaves it as it is.
    """
    cdef int i, j
    cdef int n = filter.n
    cdef bint diagonal
    cdef double entry
    cdef bint full = P.size > n
    cdef Belief *given = filter.trial.prior
    cdef Belief *new = filter.trial.new
    cdef double *gaps = lowest_of(given)  # NaN for unknown states, whose rows of P say nothing
    if shows(filter, filter.now, P):
        return OK
    for i in range(n):
        gaps[i] = 0.0
        if P.data[i * (n + 1) if full else i * (P.size > 1)] == INFINITY:
            gaps[i] *= INFINITY
    for i in range(n if full else 0):
        for j in range(n):
            entry = P.data[i * n + j]
            if isnan(entry) or not (isfinite(entry) or isnan(gaps[i]) and isnan(gaps[j])):
                return NOT_FINITE
    memset(given.P, 0, n * filter.stride * sizeof(double))
    cdef Status status = load_covariance(P, n, filter.stride, gaps, given.P, &diagonal)
    if status != OK:
        return status
    if not diagonal and filter.table.pivoted_ldl(n, given.P, filter.trial.work, new.A, new.E) < 0:
        return INDEFINITE
    memcpy(given.x, filter.now.x, filter.stride * sizeof(double))
    given.factored = False
    status = refresh(filter, given, new)
    if status != OK:
        return status
    memcpy(new.P, given.P, n * filter.stride * sizeof(double))  # so that it reads back exactly
    memset(new.A, 0, n * filter.stride * sizeof(double))
    for i in range(n):
        if gaps[i] != 0.0:
            new.A[new.unknown * filter.stride + i] = new.E[new.unknown] = 1.0
            new.unknown += 1
            new.factored = True
    filter.now, filter.trial.new = new, filter.now
    filter.fresh = False
    return OK


cdef Status refresh(Filter *filter, const Belief *belief, Belief *out) noexcept nogil:
    """Copy a belief so that both its P and its factors are up to date."""
    cdef Step step = filter.trial
    step.transition, step.components, step.old, step.new = NULL, NULL, belief, out
    return filter.table.factored_step(&step)


cdef void copy_belief(Filter *filter, const Belief *source, Belief *target) noexcept nogil:
    cdef int rows = belief_rows(filter.n) if source.factored else filter.n + 2
    memcpy(target.x, source.x, rows * filter.stride * sizeof(double))
    target.factored, target.unknown = source.factored, source.unknown
    if source.factored:
        target.log_scale = source.log_scale
        copy_augmented(source.augmented, target)


cdef void read_P(Filter *filter, const Belief *belief, double *out) noexcept nogil:
    """Write P, n by n, with infinities where unknown directions reach."""
    cdef int i, j, k
    cdef int n = filter.n
    cdef double term, total, size
    cdef const double *row
    for i in range(n):
        for j in range(i + 1):
            out[i * n + j] = out[j * n + i] = belief.P[i * filter.stride + j]
    if not (belief.factored and belief.unknown):
        return
    for i in range(n):
        for j in range(i + 1):
            total = size = 0.0
            for k in range(belief.unknown):
                row = belief.A + k * filter.stride
                term = belief.E[k] * row[i] * row[j]
                total += term
                size += fabs(term)
            if fabs(total) > EXACT * size:
                out[i * n + j] = out[j * n + i] = copysign(INFINITY, total)


cdef bint shows(Filter *filter, const Belief *belief, Entry P) noexcept nogil:
    """Whether a belief has unknown states, and `read_P` gives this P."""
    cdef int i
    if not (belief.factored and belief.unknown and P.size == filter.n * filter.n):
        return False
    read_P(filter, belief, filter.trial.work)
    for i in range(P.size):
        if filter.trial.work[i] != P.data[i]:
            return False
    return True
