# The scaled unscented transform (Julier 2002) as a linear model, which the usual kernels can take.
#
# The sigma points lie at x and at x +- sqrt(c) times each column of P's Cholesky factor, where
# c = alpha^2 (n + kappa). The first difference of each pair gives the Jacobian A. With d the second
# difference of a pair over 2 c, and e the sum of the d, the transform's mean is g(x) + e, and its
# covariance is A P A' plus the `added_covariance`, c sum(d d') + (beta - alpha^2) e e'.
# That is the usual sum with weights 1 / (2 c), and 1 - n / c (+ 1 - alpha^2 + beta) at the centre.

cdef void cholesky_directions(Function g, const Belief *belief, int stride) noexcept:
    """Set the directions and widths to the columns of P's lower Cholesky factor.

    The kernels factor from the last state to the first, so they get the states in reverse.
    """
    cdef int i, j
    cdef int n = g.n
    cdef int count = n
    cdef const double *source = belief.U if belief.factored else belief.P
    cdef const double *w = belief.D
    cdef double *rows = g.work
    cdef double *work = rows + n * n
    cdef double *U = g.directions
    cdef double *D = g.widths
    for i in range(n):
        for j in range(n):
            U[i * n + j] = 0.0
            if not belief.factored:
                rows[n * n - 1 - i * n - j] = source[max(i, j) * stride + min(i, j)]
            else:
                rows[i * n + n - 1 - j] = source[i * stride + j] if j <= i else 0.0
    if not belief.factored:
        count, w = pivoted_ldl(n, rows, work + n, rows, work), work
    for j in range(n - 1, -1, -1):
        D[j] = sqrt(take_column(n, count, j, rows, w, least_variance(g, belief, stride, n - 1 - j),
                                ROUNDING, work + n, U + j * n))
    reverse(n * n, U)
    reverse(n, D)


cdef inline double least_variance(Function g, const Belief *belief, int stride, int i) noexcept:
    """What is left of state i's variance, given the states before it, is noise if it is under this.

    Such noise must not become the pivot of a real direction, and sigma points that close would
    give no slope. Exact sensors leave more of it than a singular F or Q does.
    """
    cdef double variance = belief.P[i * stride + i]
    if belief.factored and g.exact and g.n > 1:
        return 1e3 * NOISE * NOISE * (belief.highest[i] + g.x[i] ** 2) + 1e-17 * variance + TINY
    return NOISE * NOISE * variance + TINY


cdef inline void reverse(int count, double *v) noexcept:
    cdef int i
    for i in range(count // 2):
        v[i], v[count - 1 - i] = v[count - 1 - i], v[i]


cdef inline double sigma_step(Function g, int k, double reach, tuple state_angles) except -1.0:
    """How far out direction k's pair lies. An angle past half a turn would seem to come back."""
    cdef int i
    cdef double step = reach * g.widths[k]
    if step == 0.0:
        return tangent_step(g, k)
    for i in state_angles:
        step = min(step, 0.75 * M_PI / fabs(g.directions[k * g.n + i]))
    return step


cdef inline bint is_curved(Function g, int k) noexcept:
    """Whether direction k has a bend. Any that rounding could explain becomes zero."""
    cdef int i
    cdef bint curved = False
    cdef double *bend = g.bends + k * g.m
    for i in range(g.m):
        if fabs(bend[i]) <= 2.0 * g.noise[i]:
            bend[i] = 0.0
        curved |= bend[i] != 0.0
    return curved and g.widths[k] > 0.0


cdef inline void clear_faint_slopes(Function g) noexcept:
    """Zero each slope that rounding could explain, or an exact sensor would see a state by it."""
    cdef int i, k
    cdef double span
    for k in range(g.n):
        span = fabs(g.x[k]) + g.deviations[k]
        for i in range(g.m):
            if 0.0 < fabs(g.jacobian[i * g.n + k]) * span < g.noise[i]:
                g.jacobian[i * g.n + k] = 0.0


cdef inline void add_outer(int m, double weight, const double *v, double *C) noexcept:
    """C += weight v v', in the lower triangle."""
    cdef int i, j
    cdef double share
    for i in range(m):
        share = weight * v[i]
        for j in range(i + 1):
            C[i * m + j] += share * v[j]


cdef bint unscented_transform(Function g, double reach, double excess,
                              tuple state_angles) except -1:
    """Set the value, which is the mean, the Jacobian and the added covariance.

    `reach` is sqrt(c) and `excess` is beta - alpha^2. Returns whether any covariance is added.
    """
    cdef int i, k
    cdef int m = g.m
    cdef bint curved = False
    cdef double weight
    cdef double *shift = g.spare
    g.evaluate(g.x, g.value)
    for k in range(g.n):
        probe_first(g, k, sigma_step(g, k, reach, state_angles))
    solve_jacobian(g)
    widen(g)
    for i in range(m * m):
        g.added_covariance[i] = 0.0
    for i in range(m):
        shift[i] = 0.0
        for k in range(g.n):  # the points lie further out than x
            g.noise[i] += ROUNDING * reach * g.deviations[k] * fabs(g.jacobian[i * g.n + k])
    if g.exact:
        clear_faint_slopes(g)
    for k in range(g.n):
        if is_curved(g, k):
            curved = True
            weight = 0.5 * (g.widths[k] / g.steps[k]) * (g.widths[k] / g.steps[k])
            add_outer(m, 0.5 * weight, g.bends + k * m, g.added_covariance)
            for i in range(m):
                shift[i] += weight * g.bends[k * m + i]
    add_outer(m, excess, shift, g.added_covariance)
    mirror(m, g.added_covariance)
    for i in range(m):
        g.value[i] += shift[i]
    return curved
