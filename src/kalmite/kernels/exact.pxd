# cython: cdivision=True
# One component's update in the UD step, and the rule that tells rounding noise from information.
#
# An exact component gives all that it sees an infinite weight. Where h . x is known exactly,
# rounding still leaves it a trace of variance, and to read that would wipe out a real uncertainty.
# So two rows hold the scales of the rounding errors: `peak` for x, and `highest` for the factors.

from kalmite.kernels.linalg cimport add_column_squares, axpy, clear, inner
from kalmite.kernels.target cimport (
    AGREEMENT, GLANCE, NOISE, PADDED, ROUNDING, TINY, magnitude, real, stride,
)
from kalmite.kernels.ud cimport update_factors


cdef inline real squared(real v) noexcept nogil:
    return v * v


cdef inline void note_peaks(int n, const real *x, real *peak) noexcept nogil:
    """peak = max(peak, |x|), entry by entry."""
    cdef int i
    for i in range(n):
        if magnitude(x[i]) > peak[i]:
            peak[i] = magnitude(x[i])


cdef inline void note_scales(int n, const real *F, const real *q, int step, const real *x,
                             const real *P, real *work, real *peak, real *highest) noexcept nogil:
    """Before a predict, keep the most that goes into each state before any of it cancels.

    That is highest[i] = max(highest[i], q[i] + the sum of F[i, k]^2 P[k, k]), and likewise `peak`.
    A state with no variance has no error in its factors, so its `highest` falls to what the states
    that drive it can pass on, or to TINY for `was_pinned`. q is Q's diagonal, with its entries
    `step` apart. work holds one row.
    """
    cdef int i, k
    cdef real a, size, passed
    clear(n, work)
    for k in range(n):
        if P[k * stride(n) + k] != 0.0:
            add_column_squares(n, P[k * stride(n) + k], F, k, work)
    for i in range(n):
        size = magnitude(x[i])
        if P[i * stride(n) + i] == 0.0 or q[i * step] == 0.0:
            passed = 0.0
            for k in range(n):
                if PADDED:
                    a = F[k * stride(n) + i]
                else:
                    a = F[i * n + k]
                if a != 0.0:
                    size += magnitude(a * x[k])
                    if P[k * stride(n) + k] != 0.0:
                        passed += a * highest[k] * a
            if P[i * stride(n) + i] == 0.0 and passed < highest[i]:
                highest[i] = passed if passed > TINY else TINY
        if size > peak[i]:
            peak[i] = size
        if work[i] + q[i * step] > highest[i]:
            highest[i] = work[i] + q[i * step]


cdef inline bint was_pinned(int n, const real *x, const real *P,
                            const real *highest) noexcept nogil:
    """Whether a state has lost all its variance. Plain P would forget the peaks that the next
    exact measurement of it needs."""
    cdef int i
    for i in range(n):
        if P[i * stride(n) + i] == 0.0 and highest[i] > 0.0 and x[i] != 0.0:
            return True
    return False


cdef inline real error_scale(real peak, real highest) noexcept nogil:
    """The variance beside which a state's rounding errors are measured."""
    return highest + squared(1e-6 * peak)


cdef inline bint is_faint(int n, const real *h, real r, const real *U, const real *D,
                          const real *peak, const real *highest) noexcept nogil:
    """Whether rounding could explain all of h' P h + r."""
    cdef int k
    cdef real noise = 0.0
    for k in range(n):
        if h[k] != 0.0:
            noise += squared(NOISE * h[k]) * error_scale(peak[k], highest[k])
    for k in range(n - 1, -1, -1):
        if D[k] != 0.0:
            r += D[k] * squared(inner(k + 1, h, U + k * stride(n), -0.0))
            if not r <= noise + TINY:
                return False
    return r <= noise + TINY


cdef inline real keep_seen(int n, const real *h, real angle, const real *U, const real *D,
                           const real *peak, const real *highest, real *seen) noexcept nogil:
    """seen = D, but zero for the rows of U that h meets at less than `angle`.

    The angle is taken with each state in its own scale. Returns h' P h for the rows that are seen.
    """
    cdef int i, k
    cdef real f, u_length
    cdef real h_length = 0.0
    cdef real total = 0.0
    cdef const real *u
    for i in range(n):
        if h[i] != 0.0:
            h_length += h[i] * error_scale(peak[i], highest[i]) * h[i]
    for k in range(n):
        u = U + k * stride(n)
        f = 0.0
        u_length = 0.0
        for i in range(k + 1):
            if u[i] != 0.0:
                f += h[i] * u[i]
                u_length += u[i] / error_scale(peak[i], highest[i]) * u[i]
        seen[k] = D[k] if squared(f / angle) > h_length * u_length else 0.0
        total += seen[k] * f * f
    return total


cdef inline real ud_update_faint(int n, const real *h, real r, real z, real *work, real *x, real *U,
                                 real *D, const real *peak, const real *highest, real *gain,
                                 real *s) noexcept nogil:
    """`ud_update` where the variance `is_faint`. It may still be real, as after a vague prior.

    Rounding only tilts a row of U, so a row counts if h meets it at a clear angle. A component
    that repeats what is known is not scored. Yet it must hold x in place, or x's errors could
    grow without bound. So once they show, each known direction gets a variance far below rounding,
    from which the update finds the gain that damps them.
    """
    cdef int k
    cdef real y = z - inner(n, h, x, -0.0)
    cdef real size = magnitude(z)
    cdef real *seen = work + stride(n)
    cdef real variance
    cdef bint repeats
    clear(n, seen)
    variance = r + keep_seen(n, h, NOISE, U, D, peak, highest, seen)
    for k in range(n):
        size += magnitude(h[k]) * peak[k]
    repeats = magnitude(y) <= NOISE * size or variance <= squared(NOISE * size)
    if squared(1e-5 * y) > variance:  # no variance explains a miss of 1e5 deviations
        if magnitude(y) > AGREEMENT * size:
            s[0] = 0.0
            clear(n, gain)
            return -1.0
        repeats = True
    if repeats:
        for k in range(n):
            if D[k] == 0.0 and magnitude(y) > 0.1 * NOISE * size:
                clear(k + 1, U + k * stride(n))
                U[k * stride(n) + k] = 1.0
                D[k] = squared(ROUNDING * ROUNDING * peak[k])
        keep_seen(n, h, GLANCE, U, D, peak, highest, seen)
        r += squared(0.1 * ROUNDING * ROUNDING * size)
    axpy(n, -1.0, seen, D)
    s[0] = update_factors(n, n, 1, h, r, ROUNDING, work, U, seen, gain)
    axpy(n, 1.0, seen, D)
    if repeats:
        s[0] = 0.0
    axpy(n, y, gain, x)
    return y / s[0] * y if s[0] != 0.0 else 0.0


cdef inline real ud_update(int n, const real *h, real r, real z, bint exact, real *work, real *x,
                           real *U, real *D, real *peak, const real *highest, real *gain,
                           real *s) noexcept nogil:
    """`update_component` on factors, which also stores the gain. work holds two rows.

    `exact` says that r may be too small to cover rounding. An exact component that is known
    exactly gives s = 0. It returns 0 if the two agree, and -1 if they do not.
    """
    cdef real y
    if exact:
        note_peaks(n, x, peak)
        if is_faint(n, h, r, U, D, peak, highest):
            return ud_update_faint(n, h, r, z, work, x, U, D, peak, highest, gain, s)
    y = z - inner(n, h, x, -0.0)
    s[0] = update_factors(n, n, 1, h, r, ROUNDING, work, U, D, gain)
    axpy(n, y, gain, x)
    return y / s[0] * y if s[0] != 0.0 else 0.0
