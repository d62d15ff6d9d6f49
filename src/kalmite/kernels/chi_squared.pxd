# cython: cdivision=True
# Quantiles of the chi-squared distribution, for whole degrees of freedom.

from libc.math cimport M_PI, erfc, exp, fabs, log, log1p, sqrt


cdef inline double log_gamma_of_half(int k) noexcept nogil:
    """log Gamma(k / 2). The C library's lgamma writes a global, so threads cannot share it."""
    cdef int j
    cdef double total = 0.5 * log(M_PI) if k % 2 else 0.0
    for j in range(k - 2, 0, -2):
        total += log(0.5 * j)
    return total


cdef inline double tail(int k, double h, bint upper, double front) noexcept nogil:
    """The probability above or below 2 h, given front = h^(k/2) exp(-h) / Gamma(k/2)."""
    cdef double shape = 0.5 * k
    cdef double term = front / (h if upper else shape)
    cdef double total = erfc(sqrt(h)) if upper and k % 2 else 0.0
    while upper and shape >= 1.0:
        total += term
        shape -= 1.0
        term *= shape / h
    while not upper and term > 1e-17 * total:
        total += term
        shape += 1.0
        term *= h / shape
    return total


cdef inline double quantile(double probability, int k) noexcept nogil:
    """The value that a sum of k squared standard normals stays below with this probability.

    Newton's method on the logarithm of the smaller tail, which is concave in log h.
    """
    cdef int _
    cdef bint upper = probability > 0.5
    cdef double target = log1p(-probability) if upper else log(probability)
    cdef double log_gamma = log_gamma_of_half(k)
    cdef double front, mass, step
    # Bounds from the side on which the steps cannot overshoot.
    cdef double h = (0.5 * k + sqrt(-k * target) - target if upper
                     else exp((target + log_gamma + log(0.5 * k)) / (0.5 * k)))
    for _ in range(50):
        front = exp(0.5 * k * log(h) - h - log_gamma)
        if front == 0.0:
            break
        mass = tail(k, h, upper, front)
        step = (log(mass) - target) * mass / front
        h *= exp(step if upper else -step)
        if fabs(step) < 1e-9:
            break
    return 2.0 * h
