# The kernels for one filter, compiled once for each instruction set, with small sizes unrolled.

from cpython.pycapsule cimport PyCapsule_New

from kalmite._isa.factored_step cimport factored_step
from kalmite._isa.information cimport information_step, to_information
from kalmite._isa.table cimport (
    STACKED, AdjointStep, BackwardStep, Components, ConstantGain, GainRows, JosephStep, Status,
    Step, Table, Transition,
)
from kalmite.kernels.fixed_gain cimport constant_update
from kalmite.kernels.joseph_step cimport joseph_step
from kalmite.kernels.kalman cimport growth_alarm, overflow_alarm, sensitivity
from kalmite.kernels.linalg cimport axpy, copy, copy_rows, inner, mirror, transform, vecmat
from kalmite.kernels.singular_noise cimport separate
from kalmite.kernels.smoother cimport adjoint_step
from kalmite.kernels.target cimport LIMIT, PADDED, WIDTH, Unrolled, is_present, stride
from kalmite.kernels.ud cimport factor, pivoted_ldl, was_semidefinite

cdef extern from *:
    const int KALMITE_SMALLEST
    const int KALMITE_LARGEST

cdef Transition NO_PREDICT
cdef Components NO_UPDATE


cdef inline bint plain_step(int n, int m, Step *step, double *x, double *row_work,
                            double *work) noexcept nogil:
    """`joseph_step` and its alarms, in x and the n rows after it. row_work has 3 rows, work n."""
    cdef const Transition *t = step.transition if step.transition else &NO_PREDICT
    cdef const Components *c = step.components if step.components else &NO_UPDATE
    cdef const double *old = step.old.x
    cdef double *new = step.new.x
    cdef double *prior = NULL
    cdef int taken
    if t.F and step.components:
        prior, step.prior.factored = step.prior.x, False
    cdef double error_gain = joseph_step(
        n, m, NULL, t.F, t.Q, t.offset, c.H, c.r, c.z, c.weights, NULL, old, old + stride(n),
        work, row_work, prior, x, x + stride(n), step.gains, step.y, c.s, &taken, &step.nis)
    step.scored, step.new.factored = taken, False
    if x != new:
        copy_rows(n, n + 1, x, new)
    if PADDED and step.components:
        mirror(n, new + stride(n))
    error_gain += growth_alarm(n, old + (n + 1) * stride(n), old + stride(n), new + stride(n),
                               new + (n + 1) * stride(n))
    return error_gain + overflow_alarm(n, new, new + stride(n)) < LIMIT


cdef inline bint unrolled(int n, Step *step) noexcept nogil:
    """`plain_step` for a literal n. Local scratch aliases nothing, so it can live in registers."""
    cdef double x[17 * 16]
    cdef double row_work[3 * 16]
    cdef double work[16 * 16]
    cdef int m = step.components.m if step.components else 0
    if not KALMITE_SMALLEST <= n <= KALMITE_LARGEST:
        return False
    if n <= 2 and m == 1:  # a step this short feels a loop over the components
        return plain_step(n, 1, step, x, row_work, work)
    return plain_step(n, m, step, x, row_work, work)


cdef Unrolled any_size(Step *step) noexcept nogil:
    cdef int m = step.components.m if step.components else 0
    return plain_step(step.n, m, step, step.new.x, step.work, step.work)


cdef Unrolled size_1(Step *step) noexcept nogil: return unrolled(1, step)
cdef Unrolled size_2(Step *step) noexcept nogil: return unrolled(2, step)
cdef Unrolled size_3(Step *step) noexcept nogil: return unrolled(3, step)
cdef Unrolled size_4(Step *step) noexcept nogil: return unrolled(4, step)
cdef Unrolled size_5(Step *step) noexcept nogil: return unrolled(5, step)
cdef Unrolled size_6(Step *step) noexcept nogil: return unrolled(6, step)
cdef Unrolled size_7(Step *step) noexcept nogil: return unrolled(7, step)
cdef Unrolled size_8(Step *step) noexcept nogil: return unrolled(8, step)
cdef Unrolled size_9(Step *step) noexcept nogil: return unrolled(9, step)
cdef Unrolled size_10(Step *step) noexcept nogil: return unrolled(10, step)
cdef Unrolled size_11(Step *step) noexcept nogil: return unrolled(11, step)
cdef Unrolled size_12(Step *step) noexcept nogil: return unrolled(12, step)
cdef Unrolled size_13(Step *step) noexcept nogil: return unrolled(13, step)
cdef Unrolled size_14(Step *step) noexcept nogil: return unrolled(14, step)
cdef Unrolled size_15(Step *step) noexcept nogil: return unrolled(15, step)
cdef Unrolled size_16(Step *step) noexcept nogil: return unrolled(16, step)


cdef JosephStep joseph_step_for(int n) noexcept nogil:
    cdef JosephStep[16] sizes = [
        size_1, size_2, size_3, size_4, size_5, size_6, size_7, size_8,
        size_9, size_10, size_11, size_12, size_13, size_14, size_15, size_16,
    ]
    return sizes[n - 1] if KALMITE_SMALLEST <= n <= KALMITE_LARGEST else any_size


cdef Status factored(Step *step) noexcept nogil:
    cdef double work[(3 * STACKED + 5) * 8]
    return factored_step(step.n, step, &work[0] if step.n <= STACKED else step.work)


cdef int checked_ldl(int n, const double *C, double *work, double *G, double *w) noexcept nogil:
    cdef int rank = pivoted_ldl(n, C, work, G, w)
    return rank if was_semidefinite(n, work) else -1


cdef inline bint back_step(int n, AdjointStep *step, double *r, double *row_work,
                           double *work) noexcept nogil:
    """`adjoint_step`, worked in r and the n rows after it."""
    cdef const double *filtered = step.filtered.x
    cdef double *out = step.smoothed.x
    copy_rows(n, n + 1, step.old, r)
    step.smoothed.factored = False
    return adjoint_step(n, step.m, NULL, step.back, step.zeros, step.H, step.gains, step.y, step.s,
                        filtered, filtered + stride(n), work, row_work, r, step.new, out,
                        out + stride(n)) < LIMIT


cdef inline bint unrolled_back(int n, AdjointStep *step) noexcept nogil:
    cdef double r[17 * 16]
    cdef double row[2 * 16]
    cdef double work[16 * 16]
    return KALMITE_SMALLEST <= n <= KALMITE_LARGEST and back_step(n, step, r, row, work)


cdef Unrolled back_1(AdjointStep *step) noexcept nogil: return unrolled_back(1, step)
cdef Unrolled back_2(AdjointStep *step) noexcept nogil: return unrolled_back(2, step)
cdef Unrolled back_3(AdjointStep *step) noexcept nogil: return unrolled_back(3, step)
cdef Unrolled back_4(AdjointStep *step) noexcept nogil: return unrolled_back(4, step)
cdef Unrolled back_5(AdjointStep *step) noexcept nogil: return unrolled_back(5, step)
cdef Unrolled back_6(AdjointStep *step) noexcept nogil: return unrolled_back(6, step)
cdef Unrolled back_7(AdjointStep *step) noexcept nogil: return unrolled_back(7, step)
cdef Unrolled back_8(AdjointStep *step) noexcept nogil: return unrolled_back(8, step)
cdef Unrolled back_9(AdjointStep *step) noexcept nogil: return unrolled_back(9, step)
cdef Unrolled back_10(AdjointStep *step) noexcept nogil: return unrolled_back(10, step)
cdef Unrolled back_11(AdjointStep *step) noexcept nogil: return unrolled_back(11, step)
cdef Unrolled back_12(AdjointStep *step) noexcept nogil: return unrolled_back(12, step)
cdef Unrolled back_13(AdjointStep *step) noexcept nogil: return unrolled_back(13, step)
cdef Unrolled back_14(AdjointStep *step) noexcept nogil: return unrolled_back(14, step)
cdef Unrolled back_15(AdjointStep *step) noexcept nogil: return unrolled_back(15, step)
cdef Unrolled back_16(AdjointStep *step) noexcept nogil: return unrolled_back(16, step)


cdef Unrolled back_any_size(AdjointStep *step) noexcept nogil:
    cdef int n = step.n
    return back_step(n, step, step.work, step.work + (n + 1) * stride(n),
                     step.work + (n + 3) * stride(n))


cdef BackwardStep adjoint_step_for(int n) noexcept nogil:
    cdef BackwardStep[16] sizes = [
        back_1, back_2, back_3, back_4, back_5, back_6, back_7, back_8,
        back_9, back_10, back_11, back_12, back_13, back_14, back_15, back_16,
    ]
    return sizes[n - 1] if KALMITE_SMALLEST <= n <= KALMITE_LARGEST else back_any_size


cdef double steady_state_step(int n, const Transition *transition, const Components *components,
                              const double *gains, const double *precisions, const double *x,
                              double *out) noexcept nogil:
    cdef int i
    cdef double y
    cdef double nis = 0.0
    transform(n, n, transition.F, x, out)
    if transition.offset:
        axpy(n, 1.0, transition.offset, out)
    for i in range(components.m):
        y = components.z[i] - inner(n, components.H + i * stride(n), out, -0.0)
        axpy(n, y, gains + i * stride(n), out)
        nis += y * precisions[i] * y
    return nis


# ---- The loop of `SteadyStateFilter`. ----

cdef inline void add_rows(int n, int count, const double *c, const double *A, double *work,
                          double *x) noexcept nogil:
    """x += c' A, where A has `count` rows of n."""
    vecmat(n, count, n, c, A, work)
    axpy(n, 1.0, work, x)


cdef inline void constant_loop(int n, const ConstantGain *system, const GainRows *rows,
                               double *state, double *x, double *prior,
                               double *work) noexcept nogil:
    """Only one product with x lies between a row and the next, unless a component is missing."""
    cdef Py_ssize_t row
    cdef int i
    cdef int m = system.m
    cdef int controls = system.controls
    cdef bint whole
    cdef const double *z
    cdef const double *columns
    cdef const double *gains = system.whole + (n + controls) * stride(n)
    copy(n, state, x)
    for row in range(rows.count):
        z, whole = rows.z + row * m, True
        for i in range(m):
            whole &= is_present(z[i])
        columns = system.whole if whole else system.transition
        vecmat(n, n, n, x, columns, prior)
        if controls:
            add_rows(n, controls, rows.u + row * rows.onward, columns + n * stride(n), work, prior)
        copy(n, prior, x)
        if whole:
            add_rows(n, m, z, gains, work, x)
        else:
            constant_update(n, m, system.H, gains, z, prior, x)
        for i in range(n):
            rows.out[row * n + i] = x[i]
    copy(n, x, state)


cdef inline bint constant_unrolled(int n, const ConstantGain *system, const GainRows *rows,
                                   double *state) noexcept nogil:
    """If this is the system's size, and one that this build unrolls."""
    cdef double[16] x, prior, work
    if not (KALMITE_SMALLEST <= n <= KALMITE_LARGEST and n == system.n):
        return False
    constant_loop(n, system, rows, state, x, prior, work)
    return True


cdef Unrolled run_constant_gain(const ConstantGain *system, const GainRows *rows, double *x,
                                double *work) noexcept nogil:
    cdef int n = system.n
    if not (constant_unrolled(1, system, rows, x) or constant_unrolled(2, system, rows, x)
            or constant_unrolled(3, system, rows, x) or constant_unrolled(4, system, rows, x)
            or constant_unrolled(5, system, rows, x) or constant_unrolled(6, system, rows, x)
            or constant_unrolled(7, system, rows, x) or constant_unrolled(8, system, rows, x)
            or constant_unrolled(9, system, rows, x)):
        constant_loop(n, system, rows, x, work, work + stride(n), work + 2 * stride(n))
    return True


cdef Table functions = Table(WIDTH, joseph_step_for, factored, checked_ldl, factor, sensitivity,
                             separate, steady_state_step, adjoint_step_for, to_information,
                             information_step, run_constant_gain)
table = PyCapsule_New(&functions, "kalmite.table", NULL)
