# cython: cdivision=True
# A function's tangent at x, by central differences whose steps come from x and its deviation, so
# that units do not matter. Most columns take one pair of calls. No one step suits every origin and
# prior, so a column is tried again: narrower if it may be curved, wider if rounding drowns it.

from libc.math cimport INFINITY, fabs, isinf

from kalmite._nonlinear.function cimport Function
from kalmite.kernels.target cimport EXACT, LIMIT, ROUNDING

cdef extern from *:
    """
    #define KALMITE_FIRST_STEP 6e-6 /* the cube root of epsilon balances rounding and curvature */
    #define KALMITE_SLOPE_ERROR 2e-9 /* the relative error of a slope that is left alone */
    """
    const double FIRST_STEP "KALMITE_FIRST_STEP"
    const double SLOPE_ERROR "KALMITE_SLOPE_ERROR"


cdef inline int probe_first(Function g, int k, double step) except -1:
    """Fill in direction k's step, rises and bends. A step of zero leaves them all zero."""
    cdef int i
    if step > 0.0:
        g.steps[k] = g.probe(k, step, g.rises + k * g.m, g.bends + k * g.m)
        return 0
    g.steps[k] = 0.0
    for i in range(k * g.m, (k + 1) * g.m):
        g.rises[i] = g.bends[i] = 0.0
    return 0


cdef inline double tangent_step(Function g, int k) noexcept:
    """The first step for state k. One known exactly matters only to an exact sensor."""
    cdef double size = fabs(g.x[k])
    cdef double step = FIRST_STEP * max(size, g.deviations[k])
    step = max(step, min(1e-4 * size, 1e-3 * g.deviations[k]))  # so that few need widening
    if g.widths[k] == 0.0 and not g.exact:
        return 0.0
    # Many functions end at zero, so stay on this side of it unless x is as good as zero.
    return min(step, 0.5 * size) if size > 1e-10 * g.deviations[k] else step


cdef inline int probe_within_domain(Function g, int k, double step) except -1:
    """`probe_first`, but draw back from where the function fails if a vague prior led there."""
    for _ in range(8):
        if step <= 1e-3 * fabs(g.x[k]):
            break
        g.steps[k] = g.venture(k, step, g.rises + k * g.m, g.bends + k * g.m)
        if g.steps[k]:
            return 0
        step /= 32.0
    return probe_first(g, k, step)


cdef inline void solve_slope(Function g) noexcept:
    """Find the slope from the rises along the directions, and the noise that it implies."""
    cdef int i, j, k
    cdef int n = g.n
    cdef int m = g.m
    cdef double share
    cdef double *column = g.spare
    for i in range(m):
        g.noise[i] = ROUNDING * fabs(g.value[i])
    for k in range(n - 1, -1, -1):
        for i in range(m):
            column[i] = g.rises[k * m + i]
        for j in range(k + 1, n):
            share = g.directions[k * n + j]
            for i in range(m if share else 0):
                column[i] -= share * g.slope[i * n + j]
        for i in range(m):
            g.slope[i * n + k] = column[i]
            g.noise[i] += ROUNDING * fabs(column[i] * g.x[k])


cdef inline bint may_be_curved(Function g, int k) noexcept:
    cdef int i
    cdef double bend
    if g.steps[k] == 0.0:
        return False
    # A bend hides at a point of inflection, so also doubt a step that x or its deviation belies.
    if g.steps[k] > g.widths[k] or g.widths[k] > 100.0 * fabs(g.x[k]):
        return True
    for i in range(g.m):
        bend = fabs(g.bends[k * g.m + i]) - 2.0 * g.noise[i]
        if bend > 3e-4 * g.steps[k] * fabs(g.rises[k * g.m + i]):
            return True
    return False


cdef inline int narrow(Function g, int k) except -1:
    """Keep shortening the step. Each output keeps the rise that the next one repeats best."""
    cdef int i
    cdef int unsettled = g.m
    cdef double gap
    cdef double step = g.steps[k]
    cdef double *best = g.rises + k * g.m
    cdef double *rise = g.spare
    cdef double *before = g.spare + g.m
    cdef double *doubt = g.spare + 2 * g.m  # the relative error of the best; 0 once it is settled
    for i in range(g.m):
        before[i], doubt[i] = best[i], INFINITY
    for _ in range(16):
        if not unsettled or step < 1e3 * ROUNDING * fabs(g.x[k]):
            break
        step = g.probe(k, step / 32.0, rise, g.spare + 3 * g.m)
        unsettled = 0
        for i in range(g.m):
            gap = fabs(rise[i] - before[i])
            if gap <= SLOPE_ERROR * fabs(before[i]) + g.noise[i] / step:
                gap = 0.0
            else:
                gap /= max(fabs(rise[i]), fabs(before[i]))
            if gap < doubt[i]:
                best[i], doubt[i] = before[i], gap
            elif doubt[i] < 0.01:  # it had begun to converge, so this is rounding
                doubt[i] = 0.0
            before[i] = rise[i]
            unsettled += doubt[i] > 0.0
    return 0


cdef inline int widen(Function g) except -1:
    """Lengthen each step whose rounding error matters beside the spread of an output.

    A longer step's rise counts only if it lies within that error, so curvature cannot creep in.
    """
    cdef int i, k
    cdef int m = g.m
    cdef bint careful, bent
    cdef bint changed = False
    cdef double step, spread, wish
    cdef double *rise = g.spare
    cdef double *allowed = g.spare + m
    for i in range(m):
        spread = 0.0
        for k in range(g.n):
            spread += g.widths[k] * fabs(g.rises[k * m + i])
        # The careful path would take a slope's error for a view of something new.
        careful = g.exact or g.careful or spread * spread > LIMIT * g.variances[i]
        allowed[i] = spread * (0.01 * EXACT if careful else SLOPE_ERROR)
    for k in range(g.n):
        step = 0.0
        for i in range(m):
            if g.noise[i] * g.widths[k] > allowed[i] * g.steps[k]:
                wish = 4.0 * g.noise[i] * g.widths[k] / allowed[i]
                bent = fabs(g.bends[k * m + i]) > 2.0 * g.noise[i]
                step = max(step, min(wish, g.widths[k]) if bent else wish)
        step = min(step, max(fabs(g.x[k]), g.widths[k]) / 16.0)
        if not step > 2.0 * g.steps[k] > 0.0:
            continue
        # The function may fail beyond the deviation, or across zero if the prior is vague.
        if step <= (min(g.widths[k], 0.5 * fabs(g.x[k])) if g.careful else g.widths[k]):
            step = g.probe(k, step, rise, g.spare + 2 * m)
        else:
            step = g.venture(k, step, rise, g.spare + 2 * m)
        if step:
            changed = True
            for i in range(m):
                if fabs(rise[i] - g.rises[k * m + i]) * g.steps[k] <= g.noise[i]:
                    g.rises[k * m + i] = rise[i]
    if changed:
        solve_slope(g)
    return 0


cdef inline int find_tangent(Function g) except -1:
    """Set the value and the slope. The directions must be the axes."""
    cdef int k
    g.evaluate(g.x, g.value)
    if g.jacobian.target is not None:
        return g.differentiate()
    for k in range(g.n):
        # An unknown state has no scale, so `narrow` and `widen` must find one. Its x may be no more
        # than the rounding error of a placeholder, so a small x says nothing.
        if isinf(g.deviations[k]):
            g.deviations[k] = 1e3 * max(fabs(g.x[k]), 1.0)
        g.widths[k] = g.deviations[k]
        probe_within_domain(g, k, tangent_step(g, k))
    solve_slope(g)
    for k in range(g.n):
        if may_be_curved(g, k):
            narrow(g, k)
            solve_slope(g)
    return widen(g)
