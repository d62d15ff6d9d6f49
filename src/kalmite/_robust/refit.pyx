"""One second look at the first readings, for a filter with Student-t noise.

Early on the posterior is far from Gaussian, and a filter that sums it up after each reading never
forgets the error. So the first readings are kept, and the belief is then replaced by a fit to them
all: reweighted least squares for the state and Fisher scoring for the log-scale, with a Kalman
smoother as the solver. The scale starts wide and narrows, which steers past local optima.

A filter that learns its scale always needs this. One with a fixed scale needs it only if it began
on an outlier, and so takes most of the readings after it for outliers.
"""

cimport cython
from libc.math cimport exp, fabs, log, sqrt

from kalmite._engine.engine cimport Engine, attempt, commit
from kalmite._isa.table cimport OK, Components, Transition
from kalmite._robust.history cimport READINGS, Reading, apply
from kalmite.kernels.linalg cimport axpy, clear, copy, dot, project
from kalmite.kernels.target cimport ROUNDING

cdef enum:
    LOST = 8  # outliers, if they are the majority
    PASSES = 200


@cython.final
cdef class Refit(History):
    def __cinit__(self, int n, int index, double dof):
        self.index, self.dof = index, dof

    cdef void replace(self, Belief *belief) noexcept nogil:
        """Fit, if the time has come. Unless the fit settles, the belief stays as it is."""
        cdef int j, _
        cdef Reading *kept
        cdef double log_scale, square, trust, R
        cdef double dof = self.dof
        cdef double information = 2.0 * dof / (dof + 3.0)  # Fisher's, about the log-scale
        cdef bint floored
        cdef bint due = self.count >= READINGS
        if self.index < 0:
            due = self.outliers >= LOST and 2 * self.outliers > self.count
        if self.over or not due:
            self.over |= self.count >= READINGS
            return
        self.over = True
        cdef double floor = self.begin()
        for _ in range(PASSES):
            floored = False
            for j in range(self.count):
                kept = self.components + j
                floored |= kept.log_scale < floor
                log_scale = max(kept.log_scale, floor)
                # Without the uncertainty, a state that can follow every reading would take the
                # scale to zero.
                square = kept.residual * kept.residual + kept.uncertainty
                trust = information * freedom(kept)
                R = min((dof * kept.r * exp(2.0 * log_scale) + square) / (dof + 1.0), 1e300)
                kept.variances[0], kept.variances[1] = R, 1.0 / trust
                kept.given[1] = log_scale + min(square / R - 1.0, dof) / trust
            if not self.forward():
                return
            if self.backward() < 2e-3 and not floored:
                break
            floor += log(0.7)
        else:
            return

        # The weights of the fit are not what the readings are worth: P takes Fisher's.
        copy(self.n, self.work.now.x, self.origin.prior.x)
        for j in range(self.count):
            kept = self.components + j
            kept.variances[1] = 1.0 / (information * freedom(kept) ** 2)
            kept.variances[0] = kept.r * exp(2.0 * kept.log_scale) * (dof + 3.0) / (dof + 1.0)
        if self.forward():
            self.work.copy_belief(self.work.now, belief)
            copy(self.n, self.origin.prior.x, belief.x)

    cdef double begin(self) noexcept nogil:
        """Start from a constant at the median reading. Returns the log-scale that this needs."""
        cdef int j
        cdef Reading *kept
        for j in range(self.count):
            self.components[j].residual = self.components[j].z
        cdef double middle = median(self.components, self.count)
        for j in range(self.count):
            self.components[j].residual = fabs(self.components[j].z - middle) / sqrt(self.components[j].r)
        cdef double floor = log(median(self.components, self.count))
        for j in range(self.count):
            kept = self.components + j
            kept.given[0], kept.variances[0] = kept.z, 1.0
            kept.residual, kept.uncertainty = kept.z - middle, 0.0
            kept.log_scale = 0.0
            if self.index >= 0:  # else the second of each pair reads nothing
                kept.log_scale = self.origin.now.x[self.index]
                self.rows[(4 * j + 1) * self.stride + self.index] = 1.0
        return floor

    cdef bint forward(self) noexcept nogil:
        """Filter the Gaussian readings that stand in for the real ones."""
        cdef int i, j
        cdef int stride = self.stride
        cdef double s[2]
        cdef double *H
        cdef Reading *kept
        cdef Transition transition
        cdef Components pair
        cdef bint moved
        self.work.copy_belief(self.origin.now, self.work.now)
        for j in range(self.count):
            kept, H = self.components + j, self.rows + 4 * j * stride
            moved = j > 0 and kept.moves > self.components[j - 1].moves
            if moved:
                transition = self.transition(<int>kept.moves - 1)
            pair = Components(2, H, &kept.variances[0], self.scratch, &kept.given[0], &s[0])
            self.work.table.sensitivity(self.n, 2, H, kept.variances, self.scratch)
            if attempt(self.work, &transition if moved else NULL, &pair) != OK:
                return False
            commit(self.work)
            for i in range(2):
                kept.filtered[i] = dot(self.n, H + i * stride, self.work.now.x, 1, 0.0)
                spread(self.work, H + i * stride, H + (2 + i) * stride)
        return True

    cdef double backward(self) noexcept nogil:
        """Smooth, and return the largest change, in deviations of the noise or in log-scale.

        The smoothed state is x + P pull, with covariance P - P N P (Bryson and Frazier).
        """
        cdef int i, j, k
        cdef int n = self.n
        cdef int stride = self.stride
        cdef double *N = self.scratch
        cdef double *half = N + n * stride
        cdef double *pull = half + n * stride
        cdef double *T = pull + stride  # N P h, for both h
        cdef double *H
        cdef double *M
        cdef const double *F
        cdef bint stored = self.work.table.width > 1  # whether F' is what is stored
        cdef Reading *kept
        cdef double smoothed[2]
        cdef double W[2]
        cdef double V[2][2]
        cdef double change = 0.0
        clear((2 * n + 1) * stride, N)
        for j in range(self.count - 1, -1, -1):
            kept, H = self.components + j, self.rows + 4 * j * stride
            M = H + 2 * stride
            for i in range(2):
                apply(self, N, False, M + i * stride, T + i * stride)
                smoothed[i] = dot(n, M + i * stride, pull, 1, kept.filtered[i])
                W[i] = 1.0 / kept.variances[i]
                for k in range(i + 1):
                    V[i][k] = V[k][i] = (dot(n, H + k * stride, M + i * stride, 1, 0.0)
                                         - dot(n, M + k * stride, T + i * stride, 1, 0.0))
            change = max(change, fabs(smoothed[1] - kept.log_scale),
                         fabs(kept.z - smoothed[0] - kept.residual) * sqrt(W[0]))
            kept.residual, kept.log_scale = kept.z - smoothed[0], smoothed[1]
            kept.uncertainty = max(V[0][0], 0.0)

            # N += H' W (R - V) W H - T' W H - H' W T, as C + C' with half of the first term in C.
            for i in range(2):
                axpy(n, -(smoothed[i] - kept.given[i]) * W[i], H + i * stride, pull)
                for k in range(2):
                    axpy(n, -0.5 * ((i == k) - V[i][k] * W[k]), H + k * stride, T + i * stride)
            for i in range(2):
                for k in range(n):
                    if H[i * stride + k] != 0.0:
                        subtract_cross(n, stride, k, W[i] * H[i * stride + k], T + i * stride, N)

            if j > 0 and kept.moves > self.components[j - 1].moves:
                F = self.transition(<int>kept.moves - 1).F
                apply(self, F, not stored, pull, T)
                copy(n, T, pull)
                for i in range(n):
                    apply(self, F, not stored, N + i * stride, T)
                    for k in range(n):
                        half[k * stride + i] = T[k]
                for i in range(n):
                    apply(self, F, not stored, half + i * stride, N + i * stride)
        return change


cdef inline double freedom(const Reading *kept) noexcept nogil:
    """The share of a reading's noise that the state cannot absorb, which alone shows the scale."""
    return max(1.0 - kept.uncertainty / kept.variances[0], 0.01)


cdef double median(const Reading *components, int count) noexcept nogil:
    """The upper median of the residuals."""
    cdef int i, j, below
    cdef double best = -1e308
    for i in range(count):
        below = 0
        for j in range(count):
            below += components[j].residual < components[i].residual
        if 2 * below <= count:
            best = max(best, components[i].residual)
    return best


cdef inline void spread(Engine engine, const double *h, double *out) noexcept nogil:
    """out = P h."""
    cdef int k
    cdef const Belief *belief = engine.now
    cdef const double *row
    clear(engine.n, out)
    for k in range(engine.n):
        if belief.factored:
            row = belief.U + k * engine.stride
            axpy(engine.n, belief.D[k] * project(engine.n, h, row, ROUNDING), row, out)
        elif h[k] != 0.0:
            axpy(engine.n, h[k], belief.P + k * engine.stride, out)


cdef inline void subtract_cross(int n, int stride, int k, double a, const double *v,
                                double *N) noexcept nogil:
    """Take a v from both row k and column k of N."""
    cdef int i
    for i in range(n):
        N[k * stride + i] -= a * v[i]
        N[i * stride + k] -= a * v[i]
