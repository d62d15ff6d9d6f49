# cython: cdivision=True
# The arrays that a pass over a series fills.

from kalmite._core.diagnostics cimport (
    covariance_of, innovation, innovation_covariance, joint_gain, spread_of,
)
from kalmite._core.engine cimport Engine
from kalmite._core.inputs cimport Entry, at, data_of
from kalmite._core.log cimport Log
from kalmite._core.table cimport Belief
from kalmite.kernels.algebra cimport dot


cdef struct Record:  # each is NULL unless it is wanted
    double *x
    double *P
    double *z_mean
    double *z_variance
    double *x_prior
    double *P_prior
    double *K
    double *y
    double *S
    double *nis
    bint updates  # whether any from x_prior on is wanted
    double *work  # 2 m + 2 of the engine's rows


cdef inline double *wanted(dict arrays, str name) except? NULL:
    return data_of(arrays[name]) if name in arrays else NULL


cdef inline Record record_in(dict arrays, double *work) except *:
    """`arrays` maps some of the names in a Record to clean arrays of the right shapes."""
    cdef Record record = Record(
        wanted(arrays, "x"), wanted(arrays, "P"), wanted(arrays, "z_mean"),
        wanted(arrays, "z_variance"), wanted(arrays, "x_prior"), wanted(arrays, "P_prior"),
        wanted(arrays, "K"), wanted(arrays, "y"), wanted(arrays, "S"), wanted(arrays, "nis"),
        False, work,
    )
    record.updates = (record.x_prior or record.P_prior or record.K or record.y or record.S
                      or record.nis)
    return record


cdef inline void record_estimate(const Record *record, Engine engine, const Belief *belief,
                                 Log log, Py_ssize_t row) noexcept nogil:
    """x and P, and the reading that they imply."""
    cdef int i
    cdef int n = log.n
    cdef int m = log.m
    cdef const double *h
    cdef Entry R
    cdef double r
    if record.x:
        for i in range(n):
            record.x[row * n + i] = belief.x[i]
    if record.P:
        engine.read_P(belief, record.P + row * n * n)
    # The sensor blanks a row's own H and R where its reading is missing, so read them afresh.
    for i in range(m if record.z_mean or record.z_variance else 0):
        h = log.sensor.base.given.H + i * engine.stride
        if log.H.data:
            h = at(log.H, row).data + i * n
        if record.z_mean:
            record.z_mean[row * m + i] = dot(n, h, belief.x, 1, 0.0)
        if record.z_variance:
            R = at(log.R, row)
            if R.data:
                r = R.data[i * (m + 1) if R.size > m else i * (R.size > 1)]
            else:
                r = log.sensor.base.given.variances[i]
            spread_of(n, engine.stride, belief, h, record.work)
            r += covariance_of(n, belief, h, record.work, record.work)
            record.z_variance[row * m + i] = r


cdef inline void record_update(const Record *record, Engine engine, Log log,
                               Py_ssize_t row) noexcept nogil:
    """What the update that the engine has just committed tells about itself."""
    cdef int i
    cdef int n = log.n
    cdef int m = log.m
    cdef const Belief *prior = engine.prior
    if record.nis:
        record.nis[row] = engine.step.nis
    if record.x_prior:
        for i in range(n):
            record.x_prior[row * n + i] = prior.x[i]
    if record.y:
        innovation(prior, log.sensor, record.y + row * m)
    if record.S:
        innovation_covariance(prior, log.sensor, record.work, record.S + row * m * m)
    if record.K:
        joint_gain(engine, prior, log.sensor, record.work, record.K + row * n * m)
    if record.P_prior:
        if prior.factored:
            engine.refresh(prior, engine.step.new)
            prior = engine.step.new
        engine.read_P(prior, record.P_prior + row * n * n)
