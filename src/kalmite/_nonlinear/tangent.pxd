# cython: cdivision=True
# A function's tangent at x, by differences whose steps come from x and its deviation, so that units
# do not matter. Most columns take one pair of calls. A doubtful one is checked by a second pair,
# and if the two disagree, by a sequence of shrinking steps. Where that does not converge there is
# no tangent, and the secant over one deviation stands in for it.

from libc.math cimport INFINITY, copysign, fabs, isinf

from kalmite._nonlinear.function cimport Estimate, Function
from kalmite.kernels.target cimport EXACT, LIMIT, ROUNDING

cdef extern from *:
    """
    #define KALMITE_SLOPE_ERROR 2e-9 /* the relative error of a slope that is left alone */
    #define KALMITE_STEP_RATIO 12.0 /* not a power of two, so that rounding errors do not repeat */
    #define KALMITE_UNEVEN 1.128 /* a first step is this much longer ahead, and shorter behind */
    """
    const double UNEVEN "KALMITE_UNEVEN"
    const double SLOPE_ERROR "KALMITE_SLOPE_ERROR"
    const double STEP_RATIO "KALMITE_STEP_RATIO"


cdef inline int probe_first(Function g, int k, double step) except -1:
    """Fill in direction k's step, rises and bends. A step of zero leaves them all zero."""
    cdef int i
    g.steps[k] = g.probe(k, step, g.rises + k * g.m, g.bends + k * g.m, 1.0) if step > 0.0 else 0.0
    for i in range(0 if g.steps[k] else g.m):
        g.rises[k * g.m + i] = g.bends[k * g.m + i] = 0.0
    return 0


cdef inline double tangent_step(Function g, int k) noexcept:
    """The first step for state k. One known exactly matters only to an exact sensor."""
    if g.widths[k] == 0.0 and not g.exact:
        return 0.0
    # 6e-6, the cube root of epsilon, balances rounding and curvature. Longer steps spare `widen`.
    return max(6e-6 * fabs(g.x[k]), 1e-5 * g.deviations[k],
               min(1e-4 * fabs(g.x[k]), 1e-3 * g.deviations[k]))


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


cdef inline double tolerance(Function g, int i) noexcept:
    """The change in output i that is too small to matter beside those that the first steps made."""
    cdef int k
    cdef double largest = 0.0
    for k in range(g.n):
        largest = max(largest, g.steps[k] * fabs(g.rises[k * g.m + i]), fabs(g.bends[k * g.m + i]))
    return g.noise[i] + 5.0 * SLOPE_ERROR * largest


cdef inline bint is_doubtful(Function g, int k) noexcept:
    cdef int i
    cdef double bend
    # A guard such as `if abs(w) < 1e-3` shows no bend from within, and such guards lie around zero.
    if not 0.0 < g.steps[k] <= g.widths[k] <= 100.0 * fabs(g.x[k]):
        return True
    for i in range(g.m):
        bend = fabs(g.bends[k * g.m + i]) - 3e-4 * g.steps[k] * fabs(g.rises[k * g.m + i])
        if bend > 2.0 * g.noise[i] and bend > 2.0 * tolerance(g, i):
            return True
    return False


cdef inline double extrapolate(double rise, double other, double q) noexcept:
    """Richardson's limit of two rises, where the first one's step is q times the other's."""
    return (rise - q * q * other) / (1.0 - q * q)


cdef inline bint is_confirmed(Function g, int k, double step) noexcept:
    """Whether the first pair and the last trial could both come from one smooth curve."""
    cdef int i
    cdef double gap, slack, bend
    cdef double q = g.steps[k] / step
    for i in range(g.m if q else 0):
        gap, bend = g.steps[k] * fabs(g.rise[i] - g.rises[k * g.m + i]), g.bends[k * g.m + i]
        slack = tolerance(g, i) * max(q * q, 1.0)
        if (gap > slack + 0.25 * (g.steps[k] * fabs(g.rise[i]) + fabs(bend) / q)
                or q * q * gap > slack
                or fabs(bend - q * q * g.bend[i]) > 2.0 * slack + 0.25 * fabs(bend)):
            return False
        g.rises[k * g.m + i] = g.rise[i] if gap <= g.noise[i] + ROUNDING * fabs(bend) else (
            extrapolate(g.rises[k * g.m + i], g.rise[i], q / UNEVEN))
    return q > 0.0


cdef inline void refine(Function g, int k, int i, double step, double q) noexcept:
    """Offer output i the last trial, whose step was q times the one before."""
    cdef Estimate *e = &g.estimates[i]
    cdef double *best = &g.rises[k * g.m + i]
    cdef double rise = g.rise[i]
    cdef double gap = fabs(rise - e.rise) + fabs(g.bend[i] - q * q * e.bend) / step
    cdef double size = fabs(g.value[i]) + fabs(rise * g.x[k])
    cdef double noise = ROUNDING * (size / step + fabs(rise))
    cdef double error = gap + noise
    cdef bint straight = gap <= 4.0 * noise
    cdef double unit = min(g.widths[k], 1.0)
    cdef bint faint = (step < 1e-3 * max(fabs(g.x[k]), unit)
                       and gap * step < 1e-6 * (size + e.scale * unit))
    # Once it has converged, a short and faint ripple is hidden rounding, and a piece that is
    # suddenly straight is the inside of a guard.
    if e.converged and step < g.widths[k] and (
            q * q * e.gap > 40.0 * noise if straight else faint and gap > e.gap):
        e.precise, e.done = False, True
        return
    # A flat piece may be that too. Any other slope counts if it is surer than the best, or rules
    # the best out.
    if (rise or g.bend[i]) and (error < e.error or 100.0 * error < fabs(rise - best[0])):
        best[0] = extrapolate(rise, e.rise, q) if fabs(rise) > error else 0.0
        e.error = error
        e.converged = error <= 0.01 * max(fabs(rise), e.scale)
        straight |= q * q * gap <= SLOPE_ERROR * fabs(rise) + noise
        e.precise = e.converged and (straight or error <= 1e-6 * max(fabs(rise), e.scale))
    if step > q * tangent_step(g, k):
        e.side = rise - copysign(0.5 * g.bend[i] / step, rise)
        e.side *= fabs(e.side) > 1e-12 * fabs(rise)
    e.rise, e.bend, e.gap = rise, g.bend[i], gap
    e.done = straight and step < 2.0 * tangent_step(g, k)


cdef inline int take_secants(Function g, int k) except -1:
    """Give a slope to each output whose search has not converged."""
    cdef int i
    cdef bint jumps
    cdef Estimate *e
    cdef double *best = g.rises + k * g.m
    cdef double step = g.trial_within_domain(k, max(g.widths[k], tangent_step(g, k)))
    for i in range(g.m):
        e = &g.estimates[i]
        if e.converged:
            continue
        jumps = fabs(e.rise) > 1e3 * e.scale
        if jumps and 0.0 < fabs(e.side) <= e.scale:  # x ends a smooth piece, as 0 does in x % 360
            best[i] = e.side
        elif e.flat and fabs(g.bend[i]) >= 2.0 * step * fabs(g.rise[i]):  # as in saturation
            best[i] = 0.0
        elif jumps or e.error > min(0.1 * fabs(g.rise[i]), fabs(g.rise[i] - best[i])):
            best[i] = g.rise[i]
            g.jumps |= jumps
    return 0


cdef inline bint search(Function g, int k, double step) except -1:
    """Find column k with steps from this one down. Returns whether it seems free of noise."""
    cdef int i
    cdef bint finished = False
    cdef bint clean = True
    cdef bint converged = True
    cdef double wider
    cdef Estimate *e = g.estimates
    step = g.trial_within_domain(k, step)
    if is_confirmed(g, k, step):
        solve_slope(g)
        return True
    for i in range(g.m):
        e[i] = Estimate(
            rise=g.rise[i], bend=g.bend[i], gap=0.0, side=0.0, error=INFINITY, converged=False,
            scale=fabs(g.rise[i]) + fabs(g.bend[i]) / step, precise=False, done=False,
            flat=g.steps[k] and not (g.rises[k * g.m + i] or g.bends[k * g.m + i]))
    while not finished and step > STEP_RATIO * g.shortest_step(k):
        wider, step, finished = step, g.trial_within_domain(k, step / STEP_RATIO), True
        for i in range(g.m):
            if not e[i].done:
                refine(g, k, i, step, step / wider)
            finished &= e[i].done
    for i in range(g.m):
        clean &= e[i].precise or e[i].flat
        converged &= e[i].converged
    if not converged:
        take_secants(g, k)
    solve_slope(g)
    return clean


cdef inline int widen(Function g) except -1:
    """Lengthen each step whose rounding error matters beside the spread of an output.

    A longer step's rise counts only if it lies within that error, so curvature cannot creep in.
    """
    cdef int i, k
    cdef int m = g.m
    cdef bint careful, bent
    cdef bint changed = False
    cdef double step, spread, wish
    cdef double *allowed = g.spare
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
        if step > 2.0 * g.steps[k] > 0.0 and g.try_probe(k, step, g.rise, g.bend, 1.0):
            changed = True
            for i in range(m):
                if fabs(g.rise[i] - g.rises[k * m + i]) * g.steps[k] <= g.noise[i]:
                    g.rises[k * m + i] = g.rise[i]
    if changed:
        solve_slope(g)
    return 0


cdef inline int find_tangent(Function g) except -1:
    """Set the value and the slope. The directions must be the axes."""
    cdef int k
    cdef bint clean
    cdef double step
    g.jumps = False
    g.evaluate(g.x, g.value)
    if g.jacobian.target is not None:
        return g.differentiate()
    for k in range(g.m):
        g.resolved[k] = False
    for k in range(g.n):
        # An unknown state has no scale. Its x may be a placeholder's rounding error.
        if isinf(g.deviations[k]):
            g.deviations[k] = 1e3 * max(fabs(g.x[k]), 1.0)
        g.widths[k] = g.deviations[k]
        # Rounding and points of inflection hide from equal steps, but bend uneven ones.
        step = UNEVEN * tangent_step(g, k)
        g.steps[k] = step and g.try_probe(k, step, g.rises + k * g.m, g.bends + k * g.m,
                                          1.0 / (UNEVEN * UNEVEN))
        if not g.steps[k]:
            probe_first(g, k, 0.0)
    solve_slope(g)
    clean = not g.is_coarse()
    for k in range(g.n):
        step = tangent_step(g, k)
        if clean and step and is_doubtful(g, k):
            step = step / STEP_RATIO if step > g.widths[k] else max(g.reach(k), STEP_RATIO * step)
            clean = search(g, k, step)
    # Noise may hide in any column, and only long steps rise above it.
    for k in range(0 if clean else g.n):
        if tangent_step(g, k):
            search(g, k, max(g.reach(k), STEP_RATIO * tangent_step(g, k), fabs(g.x[k]) / 16.0))
    return widen(g)
