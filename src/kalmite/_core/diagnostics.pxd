# cython: cdivision=True
# What an update tells about itself. A step keeps only its inputs; these work the rest out.

from libc.math cimport INFINITY, M_PI, NAN, copysign, fabs, isnan, log

from kalmite._core.engine cimport Engine
from kalmite._core.sensor cimport Sensor
from kalmite._core.table cimport Belief, Step
from kalmite.kernels.algebra cimport dot, project, subtract
from kalmite.kernels.target cimport EXACT, ROUNDING


cdef inline double log_density(double nis, double log_variances, double scored) noexcept nogil:
    """The log-likelihood of readings, from what the steps that took them stored."""
    return 0.0 - 0.5 * (nis + log_variances + scored * log(2.0 * M_PI))


cdef inline void add_spread(Sensor sensor, int count, const double *rows, const double *weights,
                            bint unknown, double *f, double *S) noexcept nogil:
    """S += H rows' diag(weights) rows H', or infinity times that if `unknown`."""
    cdef int i, j, k
    cdef int m = sensor.readings.m
    cdef int stride = sensor.stride
    cdef double term, total, size
    for i in range(m):
        for k in range(count):
            f[i * stride + k] = project(sensor.n, sensor.given.H + i * stride, rows + k * stride,
                                        EXACT if unknown else ROUNDING)
        for j in range(i + 1):
            total = size = 0.0
            for k in range(count):
                term = weights[k] * f[i * stride + k] * f[j * stride + k]
                total += term
                size += fabs(term)
            if not unknown:
                S[i * m + j] += total
            elif fabs(total) > EXACT * size:
                S[i * m + j] = copysign(INFINITY, total)


cdef inline void explain(Engine engine, const Belief *prior, Sensor sensor, double *work,
                         double *K, double *y, double *S) noexcept nogil:
    """The joint K (n by m), y and S of the update that took the sensor's reading from `prior`.

    It overwrites the engine's spare beliefs. work holds m of the engine's rows.
    """
    cdef int i, j
    cdef int n = engine.n
    cdef int m = sensor.readings.m
    cdef int stride = engine.stride
    cdef Step step = engine.step
    cdef Belief *factors = step.prior
    cdef double *gain
    engine.refresh(prior, factors)
    factors.factored = True

    for i in range(m):
        y[i] = sensor.z[i] - dot(n, sensor.given.H + i * stride, prior.x, 1, 0.0)
        for j in range(i):
            S[i * m + j] = sensor.given.R[i * m + j] if sensor.given.R else 0.0
        S[i * m + i] = sensor.given.variances[i]
    add_spread(sensor, n, factors.U, factors.D, False, work, S)
    add_spread(sensor, factors.unknown, factors.A, factors.E, True, work, S)
    for i in range(m):
        for j in range(i + 1):
            if isnan(sensor.z[i]) or isnan(sensor.z[j]):
                S[i * m + j] = NAN
            S[j * m + i] = S[i * m + j]

    # Each reading's own gain is worn down by the readings after it, and then un-whitened.
    step.old, step.motion, step.readings, step.gains = factors, NULL, &sensor.readings, work
    engine.table.careful(&step)
    for i in range(m):
        gain = work + i * stride
        for j in range(i + 1, m):
            subtract(n, dot(n, sensor.readings.H + j * stride, gain, 1, 0.0), work + j * stride,
                     gain)
    for i in range(m - 1, -1, -1):
        gain = work + i * stride
        for j in range(i + 1, m if sensor.given.R and not isnan(sensor.z[i]) else 0):
            subtract(n, sensor.given.L[j * m + i], work + j * stride, gain)
        for j in range(n):
            K[j * m + i] = gain[j]
