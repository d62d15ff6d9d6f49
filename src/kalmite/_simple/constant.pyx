# The loop of `SteadyStateFilter`, compiled once for each instruction set.

from cpython.pycapsule cimport PyCapsule_New

from kalmite._simple.gained cimport Constant, Loop, Rows
from kalmite.kernels.algebra cimport copy, mix_rows, subtract
from kalmite.kernels.simple cimport constant_update
from kalmite.kernels.target cimport any_read, stride

cdef extern from *:
    const int KALMITE_SMALLEST
    const int KALMITE_LARGEST


cdef inline void add_rows(int n, int count, const double *c, const double *A, double *work,
                          double *x) noexcept nogil:
    """x += c' A, where A has `count` rows of n."""
    mix_rows(n, count, n, c, A, work)
    subtract(n, -1.0, work, x)


cdef inline void loop(int n, const Constant *rule, const Rows *rows, double *state, double *x,
                      double *prior, double *work) noexcept nogil:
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
            whole &= any_read(z[i])
        columns = rule.whole if whole else rule.motion
        mix_rows(n, n, n, x, columns, prior)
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


cdef inline void unrolled(int n, const Constant *rule, const Rows *rows,
                          double *state) noexcept nogil:
    cdef double[16] x, prior, work
    if KALMITE_SMALLEST <= n <= KALMITE_LARGEST:
        loop(n, rule, rows, state, x, prior, work)


cdef void any_size(const Constant *rule, const Rows *rows, double *x, double *work) noexcept nogil:
    cdef int n = rule.n
    if n > 9 or not KALMITE_SMALLEST <= n <= KALMITE_LARGEST:
        loop(n, rule, rows, x, work, work + stride(n), work + 2 * stride(n))
    elif n == 1:
        unrolled(1, rule, rows, x)
    elif n == 2:
        unrolled(2, rule, rows, x)
    elif n == 3:
        unrolled(3, rule, rows, x)
    elif n == 4:
        unrolled(4, rule, rows, x)
    elif n == 5:
        unrolled(5, rule, rows, x)
    elif n == 6:
        unrolled(6, rule, rows, x)
    elif n == 7:
        unrolled(7, rule, rows, x)
    elif n == 8:
        unrolled(8, rule, rows, x)
    else:
        unrolled(9, rule, rows, x)


cdef Loop function = any_size
table = PyCapsule_New(<void *>function, "kalmite.loop", NULL)
