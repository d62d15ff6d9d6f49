# The kernels for one filter, compiled once for each instruction set, with small sizes unrolled.

from cpython.pycapsule cimport PyCapsule_New

from kalmite._isa.careful cimport careful_step
from kalmite._isa.smoother_step cimport information_step, reverse, to_information
from kalmite._isa.table cimport STACKED, Motion, Quick, Readings, Reverse, Status, Step, Table
from kalmite.kernels.algebra cimport clear, copy, copy_rows, inner, mirror, subtract, transform
from kalmite.kernels.factored cimport factor, pivoted_ldl, was_semidefinite
from kalmite.kernels.kalman cimport growth, overflow, predict, risk, sensitivity, update_one
from kalmite.kernels.mixtures cimport separate
from kalmite.kernels.target cimport LIMIT, PADDED, WIDTH, any_read, stride
from kalmite.kernels.vectors cimport mirror_bands

cdef extern from "kalmite/_isa/sizes.h" nogil:
    const int KALMITE_SMALLEST
    const int KALMITE_LARGEST
    bint by_size "KALMITE_BY_SIZE" (int n, bint (*f)(int, Reverse *) noexcept nogil, Reverse *step)


cdef inline bint quick(int n, Step *step, double *x, double *row_work,
                       double *work) noexcept nogil:
    """A step on plain P, worked in x and the n rows after it. row_work holds 3 rows, work n."""
    cdef int i
    cdef int scored = 0
    cdef const Motion *motion = step.motion
    cdef const Readings *readings = step.readings
    cdef const double *old = step.old.x
    cdef double *new = step.new.x
    cdef double *P = x + stride(n)
    cdef double *gains = step.gains
    cdef const double *h
    cdef double z
    cdef double nis = 0.0
    cdef double danger = 0.0
    if motion:
        predict(n, motion.F, motion.Q, old, old + stride(n), work, x, P)
        if motion.push:
            subtract(n, -1.0, motion.push, x)
    else:
        copy_rows(n, n + 1, old, x)
    if readings:
        if motion:
            copy_rows(n, n + 1, x, step.prior.x)
            step.prior.factored = False
        danger = risk(n, readings.weights, P)
        for i in range(readings.m):
            h, z, readings.s[i] = readings.H + i * stride(n), readings.z[i], 1.0
            if any_read(z):
                if step.y:
                    step.y[i] = z - inner(n, h, x, -0.0)
                nis += update_one(n, h, readings.r[i], z, row_work, x, P, readings.s + i)
                scored += 1
                if gains:
                    copy(n, row_work + stride(n), gains + i * stride(n))
            elif gains:
                clear(n, gains + i * stride(n))
        step.nis, step.scored = nis, scored
    if x != new:
        copy_rows(n, n + 1, x, new)
    if PADDED and readings and n > 16:
        mirror_bands(n, new + stride(n))
    elif PADDED and readings:
        mirror(n, new + stride(n))
    step.new.factored = False
    danger += growth(n, old + (n + 1) * stride(n), old + stride(n), new + stride(n),
                     new + (n + 1) * stride(n))
    return danger + overflow(n, new, new + stride(n)) < LIMIT


cdef inline bint unrolled(int n, Step *step) noexcept nogil:
    """`quick` for a literal n. Local scratch aliases nothing, so it can live in registers."""
    cdef double x[17 * 16]
    cdef double row_work[3 * 16]
    cdef double work[16 * 16]
    return KALMITE_SMALLEST <= n <= KALMITE_LARGEST and quick(n, step, x, row_work, work)


cdef bint any_size(Step *step) noexcept nogil:
    return quick(step.n, step, step.new.x, step.work, step.work)


cdef bint size_1(Step *step) noexcept nogil: return unrolled(1, step)
cdef bint size_2(Step *step) noexcept nogil: return unrolled(2, step)
cdef bint size_3(Step *step) noexcept nogil: return unrolled(3, step)
cdef bint size_4(Step *step) noexcept nogil: return unrolled(4, step)
cdef bint size_5(Step *step) noexcept nogil: return unrolled(5, step)
cdef bint size_6(Step *step) noexcept nogil: return unrolled(6, step)
cdef bint size_7(Step *step) noexcept nogil: return unrolled(7, step)
cdef bint size_8(Step *step) noexcept nogil: return unrolled(8, step)
cdef bint size_9(Step *step) noexcept nogil: return unrolled(9, step)
cdef bint size_10(Step *step) noexcept nogil: return unrolled(10, step)
cdef bint size_11(Step *step) noexcept nogil: return unrolled(11, step)
cdef bint size_12(Step *step) noexcept nogil: return unrolled(12, step)
cdef bint size_13(Step *step) noexcept nogil: return unrolled(13, step)
cdef bint size_14(Step *step) noexcept nogil: return unrolled(14, step)
cdef bint size_15(Step *step) noexcept nogil: return unrolled(15, step)
cdef bint size_16(Step *step) noexcept nogil: return unrolled(16, step)


cdef Quick quick_for(int n) noexcept nogil:
    cdef Quick[16] sizes = [
        size_1, size_2, size_3, size_4, size_5, size_6, size_7, size_8,
        size_9, size_10, size_11, size_12, size_13, size_14, size_15, size_16,
    ]
    return sizes[n - 1] if KALMITE_SMALLEST <= n <= KALMITE_LARGEST else any_size


cdef Status careful(Step *step) noexcept nogil:
    cdef double work[(3 * STACKED + 5) * 8]
    return careful_step(step.n, step, &work[0] if step.n <= STACKED else step.work)


cdef int checked_ldl(int n, const double *C, double *work, double *G, double *w) noexcept nogil:
    cdef int rank = pivoted_ldl(n, C, work, G, w)
    return rank if was_semidefinite(n, work) else -1


cdef inline bint reverse_unrolled(int n, Reverse *step) noexcept nogil:
    cdef double r[17 * 16]
    cdef double row[2 * 16]
    cdef double work[16 * 16]
    return reverse(n, step, r, row, work)


cdef bint reverse_any(Reverse *step) noexcept nogil:
    cdef int n = step.n
    if KALMITE_SMALLEST <= n <= KALMITE_LARGEST:
        return by_size(n, reverse_unrolled, step)
    return reverse(n, step, step.work, step.work + (n + 1) * stride(n),
                   step.work + (n + 3) * stride(n))


cdef double steady_state_step(int n, const Motion *motion, const Readings *readings,
                              const double *gains, const double *precisions, const double *x,
                              double *out) noexcept nogil:
    cdef int i
    cdef double y
    cdef double nis = 0.0
    transform(n, n, motion.F, x, out)
    if motion.push:
        subtract(n, -1.0, motion.push, out)
    for i in range(readings.m):
        y = readings.z[i] - inner(n, readings.H + i * stride(n), out, -0.0)
        subtract(n, -y, gains + i * stride(n), out)
        nis += y * precisions[i] * y
    return nis


cdef Table functions = Table(WIDTH, quick_for, careful, checked_ldl, factor, sensitivity,
                             separate, steady_state_step, reverse_any, to_information,
                             information_step)
table = PyCapsule_New(&functions, "kalmite.table", NULL)
