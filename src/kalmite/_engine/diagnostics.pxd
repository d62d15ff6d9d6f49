# cython: cdivision=True
# What an update tells about itself. A step keeps only its inputs; these work the rest out.

from libc.math cimport INFINITY, M_PI, NAN, copysign, fabs, isnan, log

from kalmite._engine.engine cimport Engine
from kalmite._engine.sensor cimport Sensor
from kalmite._isa.table cimport Belief, Components, Step, Transition
from kalmite.kernels.diffuse cimport error_size, find_largest
from kalmite.kernels.least_squares cimport SEEN
from kalmite.kernels.linalg cimport axpy, dot, project
from kalmite.kernels.target cimport EXACT, ROUNDING


cdef inline double log_density(double nis, double log_variances, double scored) noexcept nogil:
    """The log-likelihood of readings, from what the steps that took them stored."""
    return 0.0 - 0.5 * (nis + log_variances + scored * log(2.0 * M_PI))


cdef struct Score:  # a running log-likelihood
    double nis
    double logs
    double product  # of the variances whose logarithms are still to be taken
    double scored


cdef inline void add_variance(Score *score, double s) noexcept nogil:
    """A logarithm costs as much as a small step, so take one only as the range runs out."""
    cdef double product = score.product * s
    if 1e-280 < product < 1e280:
        score.product = product
    else:
        score.logs += log(score.product) + log(s)
        score.product = 1.0


cdef inline double total_of(const Score *score) noexcept nogil:
    return log_density(score.nis, score.logs + log(score.product), score.scored)


cdef inline void innovation(const Belief *prior, Sensor sensor, double *y) noexcept nogil:
    """y = z - H x."""
    cdef int i
    for i in range(sensor.components.m):
        y[i] = sensor.z[i] - dot(sensor.n, sensor.given.H + i * sensor.stride, prior.x, 1, 0.0)


cdef inline void spread_of(int n, int stride, const Belief *belief, const double *h,
                           double *out) noexcept nogil:
    """Prepare the row h for `covariance_of`. out holds 2 n numbers."""
    cdef int i, k
    if belief.factored:
        if belief.unknown:
            find_largest(n, stride, belief.unknown, belief.A, out)
        for k in range(belief.unknown):
            out[n + k] = dot(n, h, belief.A + k * stride, 1, 0.0)
            if fabs(out[n + k]) <= SEEN * error_size(n, h, belief.A + k * stride, out):
                out[n + k] = 0.0
        for k in range(n):
            out[k] = project(k + 1, h, belief.U + k * stride, ROUNDING)
    else:
        for k in range(n):
            out[k] = 0.0
        for i in range(n):
            if h[i] != 0.0:
                axpy(n, h[i], belief.P + i * stride, out)


cdef inline double covariance_of(int n, const Belief *belief, const double *h, const double *f,
                                 const double *g) noexcept nogil:
    """h' P h2, where f is the `spread_of` h and g that of h2. It may be infinite."""
    cdef int k
    cdef double total = 0.0
    cdef double size = 0.0
    if not belief.factored:
        return dot(n, h, g, 1, 0.0)
    for k in range(belief.unknown):
        total += belief.E[k] * f[n + k] * g[n + k]
        size += fabs(belief.E[k] * f[n + k] * g[n + k])
    if fabs(total) > EXACT * size:
        return copysign(INFINITY, total)
    total = 0.0
    for k in range(n):
        total += belief.D[k] * f[k] * g[k]
    return total


cdef inline void innovation_covariance(const Belief *prior, Sensor sensor, double *work,
                                       double *S) noexcept nogil:
    """S = H P H' + R, with NaN for missing readings. work holds 2 m n numbers."""
    cdef int i, j
    cdef int n = sensor.n
    cdef int m = sensor.components.m
    cdef const double *h
    cdef double total
    for i in range(m):
        h = sensor.given.H + i * sensor.stride
        spread_of(n, sensor.stride, prior, h, work + 2 * n * i)
        for j in range(i + 1):
            total = covariance_of(n, prior, h, work + 2 * n * i, work + 2 * n * j)
            if isnan(sensor.z[i]) or isnan(sensor.z[j]):
                total = NAN
            elif i == j:
                total += sensor.given.variances[i]
            elif sensor.given.R:
                total += sensor.given.R[i * m + j]
            S[i * m + j] = S[j * m + i] = total


cdef inline void own_gains(Engine engine, const Belief *prior, const Transition *transition,
                           const Components *components, double *gains) noexcept nogil:
    """The gain of each reading in turn, as rows. It overwrites the engine's spare beliefs."""
    cdef Step step = engine.step
    step.old, step.transition, step.components, step.gains = prior, transition, components, gains
    if prior.factored or not engine.quick(&step):
        engine.table.factored_step(&step)


cdef inline void joint_gain(Engine engine, const Belief *prior, Sensor sensor, double *work,
                            double *K) noexcept nogil:
    """K, n by m. It overwrites the engine's spare beliefs. work holds m of the engine's rows."""
    cdef int i, j
    cdef int n = engine.n
    cdef int m = sensor.components.m
    cdef int stride = engine.stride
    cdef double *gain
    own_gains(engine, prior, NULL, &sensor.components, work)
    for i in range(m):  # each gain is worn down by the readings after it
        gain = work + i * stride
        for j in range(i + 1, m):
            axpy(n, -dot(n, sensor.components.H + j * stride, gain, 1, 0.0), work + j * stride,
                 gain)
    for i in range(m - 1, -1, -1):  # and then turned from a whitened reading's to the given one's
        gain = work + i * stride
        for j in range(i + 1, m if sensor.given.R and not isnan(sensor.z[i]) else 0):
            axpy(n, -sensor.given.L[j * m + i], work + j * stride, gain)
        for j in range(n):
            K[j * m + i] = gain[j]
