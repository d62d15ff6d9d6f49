# The loop of `SteadyStateFilter`, compiled once for each instruction set.

from cpython.pycapsule cimport PyCapsule_New

from kalmite._isa.constant_gain cimport Constant, Loop, Rows
from kalmite.kernels.algebra cimport copy, subtract, vecmat
from kalmite.kernels.simple cimport constant_update
from kalmite.kernels.target cimport any_read, stride


cdef struct Call:
    const Constant *rule
    const Rows *rows
    double *x


cdef extern from "kalmite/_isa/sizes.h" nogil:
    bint by_size "KALMITE_BY_SIZE" (int n, bint (*f)(int, Call *) noexcept nogil, Call *call)


cdef inline void add_rows(int n, int count, const double *c, const double *A, double *work,
                          double *x) noexcept nogil:
    """x += c' A, where A has `count` rows of n."""
    vecmat(n, count, n, c, A, work)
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


cdef inline bint unrolled(int n, Call *call) noexcept nogil:
    cdef double[16] x, prior, work
    loop(n, call.rule, call.rows, call.x, x, prior, work)
    return True


cdef void any_size(const Constant *rule, const Rows *rows, double *x, double *work) noexcept nogil:
    cdef int n = rule.n
    cdef Call call = Call(rule, rows, x)
    if not by_size(n, unrolled, &call):
        loop(n, rule, rows, x, work, work + stride(n), work + 2 * stride(n))


cdef Loop function = any_size
table = PyCapsule_New(<void *>function, "kalmite.table", NULL)
