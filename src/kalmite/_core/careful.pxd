# cython: cdivision=True
# One step on the careful path: factors, exact sensors and unknown states. It alone names errors.

from libc.float cimport DBL_MAX
from libc.math cimport isfinite, isinf

from kalmite._core.table cimport (
    CONTRADICTION, INFINITE_READING, OK, OVERFLOW, Belief, Motion, Readings, Status, Step,
)
from kalmite.kernels.algebra cimport (
    add_squares, clear, copy, copy_rows, inner, subtract, transform,
)
from kalmite.kernels.diffuse cimport FAINT, discover, keep_unknown, predict_unknown
from kalmite.kernels.factored cimport (
    can_leave, compose, factor, note_peaks, observe, predict_factors, split,
)
from kalmite.kernels.target cimport PADDED, any_read, stride


cdef inline void copy_factors(int n, const Belief *old, Belief *new) noexcept nogil:
    copy(n, old.x, new.x)
    copy_rows(n, n, old.U, new.U)
    copy(n, old.D, new.D)
    copy(n, old.peak, new.peak)
    copy(n, old.low, new.low)
    copy_rows(n, old.unknown, old.A, new.A)
    copy(n, old.E, new.E)
    new.unknown = old.unknown
    new.factored = True


cdef inline void note_highs(int n, const double *F, int rank, const double *G, const double *w,
                            double *work, Belief *belief) noexcept nogil:
    """Keep the most variance that a predict has put into each state before any of it cancelled.

    That is the scale of the factors' rounding errors. work holds two rows.
    """
    cdef int i, k
    cdef double *after = work + stride(n)
    clear(n, work)
    clear(n, after)
    for k in range(n):
        add_squares(k + 1, belief.D[k], belief.U + k * stride(n), work)
    for k in range(rank):
        add_squares(n, w[k], G + k * stride(n), after)
    for k in range(n):
        if PADDED:
            add_squares(n, work[k], F + k * stride(n), after)
        for i in range(0 if PADDED else n):
            after[i] += work[k] * F[i * n + k] * F[i * n + k]
    for i in range(n):
        belief.low[i] = min(max(belief.low[i], after[i]), DBL_MAX)


cdef inline bint is_known(int n, const double *h, const Belief *belief) noexcept nogil:
    """Whether the variance of h . x is only rounding error, which an exact reading must not use."""
    cdef int k
    cdef double f
    cdef double s = 0.0
    cdef double noise = 0.0
    for k in range(n):
        noise += FAINT * h[k] * belief.low[k] * h[k] * FAINT
    for k in range(n - 1, -1, -1):
        f = inner(k + 1, h, belief.U + k * stride(n), -0.0)
        s += belief.D[k] * f * f
        if s > noise:
            return False
    return True


cdef inline void move(int n, const Motion *motion, double *work, Belief *belief) noexcept nogil:
    """Predict, in place."""
    cdef double *G = work
    cdef double *w = G + 2 * n * stride(n)
    cdef double *spare = w + 2 * stride(n)
    cdef int rank = motion.rank
    if rank < 0:
        rank = split(n, motion.Q, spare, G, w)
    else:
        copy_rows(n, rank, motion.G, G)
        copy(n, motion.w, w)
    note_highs(n, motion.F, rank, G, w, spare, belief)
    predict_factors(n, motion.F, rank, G, w, belief.U, belief.D, spare, belief.U, belief.D)
    if belief.unknown:
        belief.unknown = predict_unknown(n, belief.unknown, motion.F, work, belief.A, belief.E)
    note_peaks(n, belief.x, belief.peak)
    transform(n, n, motion.F, belief.x, work)
    if motion.push:
        subtract(n, -1.0, motion.push, work)
    copy(n, work, belief.x)


cdef inline Status take(int n, const Readings *readings, Step *step, double *work,
                        Belief *belief) noexcept nogil:
    """Update, in place."""
    cdef int i
    cdef const double *h
    cdef double *gain = work
    cdef double *D
    cdef double s, nis
    work += stride(n)
    for i in range(readings.m):
        h = readings.H + i * stride(n)
        if step.gains:
            gain = step.gains + i * stride(n)
        if step.y:
            step.y[i] = -inner(n, h, belief.x, -readings.z[i])
        clear(n, gain)
        s = 0.0
        if isinf(readings.z[i]):
            return INFINITE_READING
        if any_read(readings.z[i]):
            if belief.unknown:
                note_peaks(n, belief.x, belief.peak)
                s = discover(n, belief.unknown, h, readings.r[i], readings.z[i], work, belief.x,
                             belief.U, belief.D, belief.A, belief.E, gain)
                belief.unknown = keep_unknown(n, belief.unknown, belief.A, belief.E)
            if s == 0.0:
                D = belief.D
                if readings.r[i] == 0.0 and is_known(n, h, belief):
                    D = work + stride(n)
                    clear(n, D)
                nis = observe(n, h, readings.r[i], readings.z[i], work, belief.x, belief.U, D,
                              belief.peak, gain, &s)
                if nis < 0.0:
                    return CONTRADICTION
                step.nis += nis
                step.scored += s != 0.0
        if not isfinite(s):
            return OVERFLOW
        readings.s[i] = s if s != 0.0 else 1.0
    return OK


cdef inline Status careful_step(int n, Step *step, double *work) noexcept nogil:
    """work holds `careful_rows`."""
    cdef int i
    cdef const Readings *readings = step.readings
    cdef Belief *new = step.new
    cdef double variance
    cdef Status status
    if step.old.factored:
        copy_factors(n, step.old, new)
    else:
        copy(n, step.old.x, new.x)
        factor(n, step.old.P, work, new.U, new.D)
        clear(n, new.peak)
        new.unknown = 0
        for i in range(n):
            new.low[i] = step.old.P[i * stride(n) + i]
    if step.motion:
        move(n, step.motion, work, new)
    step.nis = 0.0
    step.scored = 0
    if readings:
        if step.motion:
            copy_factors(n, new, step.prior)
        status = take(n, readings, step, work, new)
        if status != OK:
            return status
    compose(n, new.U, new.D, work, new.P)
    for i in range(n):
        if not (isfinite(new.x[i]) and isfinite(new.P[i * stride(n) + i])):
            return OVERFLOW
        if i < new.unknown and not isfinite(new.E[i]):
            return OVERFLOW
    if new.unknown:
        new.factored = True
    elif readings:
        new.factored = not can_leave(n, readings.m, readings.weights, readings.r, readings.z,
                                     readings.s, new.P, new.D)
    else:
        new.factored = not can_leave(n, 0, NULL, NULL, NULL, NULL, new.P, new.D)
    for i in range(n):
        variance = new.P[i * stride(n) + i]
        new.low[i] = max(variance, new.low[i]) if new.factored else variance
    return OK
