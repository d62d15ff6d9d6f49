# The loop of `SteadyStateFilter`.

cdef struct Call:
    const ConstantGain *rule
    const Rows *rows
    double *x


cdef inline void add_rows(int n, int count, const double *c, const double *A, double *work,
                          double *x) noexcept nogil:
    """x += c' A, where A has `count` rows of n."""
    vecmat(n, count, n, c, A, work)
    axpy(n, 1.0, work, x)


cdef inline void constant_loop(int n, const ConstantGain *rule, const Rows *rows, double *state,
                               double *x, double *prior, double *work) noexcept nogil:
    """Only one product with x lies between a row and the next, unless a reading is missing."""
    cdef Py_ssize_t row
    cdef int i
    cdef int m = rule.m
    cdef int controls = rule.controls
    cdef bint whole
    cdef const double *z
    cdef const double *columns
    cdef const double *gains = rule.whole + (n + controls) * stride(n)
    copy(n, state, x)
    for row in range(rows.count):
        z, whole = rows.z + row * m, True
        for i in range(m):
            whole &= is_present(z[i])
        columns = rule.whole if whole else rule.transition
        vecmat(n, n, n, x, columns, prior)
        if controls:
            add_rows(n, controls, rows.u + row * rows.onward, columns + n * stride(n), work, prior)
        copy(n, prior, x)
        if whole:
            add_rows(n, m, z, gains, work, x)
        else:
            constant_update(n, m, rule.H, gains, z, prior, x)
        for i in range(n):
            rows.out[row * n + i] = x[i]
    copy(n, x, state)


cdef inline bint constant_unrolled(int n, Call *call) noexcept nogil:
    cdef double[16] x, prior, work
    if n > 9:  # no faster than the general loop
        return False
    constant_loop(n, call.rule, call.rows, call.x, x, prior, work)
    return True


cdef void run_constant_gain(const ConstantGain *rule, const Rows *rows, double *x,
                            double *work) noexcept nogil:
    cdef int n = rule.n
    cdef Call call = Call(rule, rows, x)
    if not by_size(n, constant_unrolled, &call):
        constant_loop(n, rule, rows, x, work, work + stride(n), work + 2 * stride(n))
