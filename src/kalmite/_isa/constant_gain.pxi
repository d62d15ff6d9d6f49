# The loop of `SteadyStateFilter`.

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


cdef inline bint constant_unrolled(int n, const ConstantGain *rule, const Rows *rows,
                                   double *state) noexcept nogil:
    """If this is the rule's size, and one that this build unrolls."""
    cdef double[16] x, prior, work
    if not (KALMITE_SMALLEST <= n <= KALMITE_LARGEST and n == rule.n):
        return False
    constant_loop(n, rule, rows, state, x, prior, work)
    return True


cdef Unrolled run_constant_gain(const ConstantGain *rule, const Rows *rows, double *x,
                                double *work) noexcept nogil:
    cdef int n = rule.n
    if not (constant_unrolled(1, rule, rows, x) or constant_unrolled(2, rule, rows, x)
            or constant_unrolled(3, rule, rows, x) or constant_unrolled(4, rule, rows, x)
            or constant_unrolled(5, rule, rows, x) or constant_unrolled(6, rule, rows, x)
            or constant_unrolled(7, rule, rows, x) or constant_unrolled(8, rule, rows, x)
            or constant_unrolled(9, rule, rows, x)):
        constant_loop(n, rule, rows, x, work, work + stride(n), work + 2 * stride(n))
    return True
