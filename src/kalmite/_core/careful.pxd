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
from kalmite.kernels.diffuse cimport discover, keep_unknown, predict_unknown
from kalmite.kernels.exact cimport note_peaks, note_scales, observe
from kalmite.kernels.factored cimport can_leave, compose, factor, predict_factors, split
from kalmite.kernels.kalman cimport risk
from kalmite.kernels.target cimport LIMIT, any_read, stride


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


cdef inline void move(int n, const Motion *motion, const double *P, double *work,
                      Belief *belief) noexcept nogil:
    """Predict, in place. P is the picture of the belief's factors."""
    cdef double *G = work
    cdef double *w = G + 2 * n * stride(n)
    cdef double *spare = w + 2 * stride(n)
    cdef int k
    cdef int rank = motion.rank
    if rank < 0:
        rank = split(n, motion.Q, spare, G, w)
    else:
        copy_rows(n, rank, motion.G, G)
        copy(n, motion.w, w)
    clear(n, spare)
    for k in range(rank):
        add_squares(n, w[k], G + k * stride(n), spare)
    note_scales(n, motion.F, spare, 1, belief.x, P, spare + stride(n), belief.peak, belief.low)
    predict_factors(n, motion.F, rank, G, w, belief.U, belief.D, spare, belief.U, belief.D)
    if belief.unknown:
        belief.unknown = predict_unknown(n, belief.unknown, motion.F, work, belief.A, belief.E)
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
                nis = observe(n, h, readings.r[i], readings.z[i],
                              readings.r[i] == 0.0 or step.hindsight, work, belief.x, belief.U,
                              belief.D, belief.peak, belief.low, gain, &s)
                if nis < 0.0 and not step.hindsight:
                    return CONTRADICTION
                step.nis += nis
                step.scored += s != 0.0
        if not isfinite(s):
            return OVERFLOW
        readings.s[i] = s if s != 0.0 else 1.0
    return OK


cdef inline bint awaits_sensor(int n, const Step *step) noexcept nogil:
    """Whether the model's sensor, which this step has not read in full, will need the factors.

    Its own alarm would ring too late to redo the predicts on plain P in between.
    """
    if not step.weights or (step.readings and step.scored == step.readings.m):
        return False
    return (step.old.factored or not step.motion) and not risk(n, step.weights, step.new.P) < LIMIT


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
        move(n, step.motion, step.old.P, work, new)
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
    if new.unknown or awaits_sensor(n, step):
        new.factored = True
    elif readings:
        new.factored = not can_leave(n, readings.m, readings.weights, readings.r, readings.z,
                                     readings.s, new.P, new.D)
    else:
        new.factored = not can_leave(n, 0, NULL, NULL, NULL, NULL, new.P, new.D)
    for i in range(n):
        variance = new.P[i * stride(n) + i]
        new.low[i] = min(max(variance, new.low[i]), DBL_MAX) if new.factored else variance
    return OK
