# cython: cdivision=True
# The arrays that a pass over a series fills.

from libc.math cimport exp

from kalmite._base.inputs cimport Entry, at, data_of
from kalmite._engine.diagnostics cimport (
    covariance_of, innovation, innovation_covariance, joint_gain, spread_of,
)
from kalmite._engine.engine cimport Engine
from kalmite._isa.table cimport Belief
from kalmite._robust.update cimport RobustUpdate
from kalmite._series.log cimport Log
from kalmite.kernels.linalg cimport copy, dot


cdef struct Record:  # each is NULL unless it is wanted
    double *x
    double *P
    double *z_mean
    double *z_variance
    double *z_spread  # z_variance without R
    double *x_prior
    double *P_prior
    double *K
    double *y
    double *S
    double *nis
    bint updates  # whether any from x_prior on is wanted
    double *work  # 2 m + 2 of the engine's rows
    int log_scale  # the state that scales R, or -1


cdef struct Verdicts:  # of a robust update on each row. Each is NULL unless it is wanted
    unsigned char *rejected
    double *K  # the Record's, in which a rejected row has zeros
    double *waited  # it and `jump` start as zeros, and change only where a gate gave way
    double *jump
    double *Q
    double *scales  # the diagonal of R as it was given
    double *R  # and as the update had it


cdef inline double *wanted(dict arrays, str name) except? NULL:
    return data_of(arrays[name]) if name in arrays else NULL


cdef inline Record record_in(dict arrays, double *work) except *:
    """`arrays` maps some of the names in a Record to clean arrays of the right shapes."""
    cdef Record record = Record(
        wanted(arrays, "x"), wanted(arrays, "P"), wanted(arrays, "z_mean"),
        wanted(arrays, "z_variance"), wanted(arrays, "z_spread"), wanted(arrays, "x_prior"),
        wanted(arrays, "P_prior"), wanted(arrays, "K"), wanted(arrays, "y"), wanted(arrays, "S"),
        wanted(arrays, "nis"), False, work, -1,
    )
    record.updates = (record.x_prior or record.P_prior or record.K or record.y or record.S
                      or record.nis)
    return record


cdef inline Verdicts verdicts_in(dict arrays) except *:
    """Like `record_in`. "rejected" is an array of bool."""
    return Verdicts(
        <unsigned char *>wanted(arrays, "rejected"), wanted(arrays, "K"), wanted(arrays, "waited"),
        wanted(arrays, "jump"), wanted(arrays, "Q"), wanted(arrays, "scales"), wanted(arrays, "R"),
    )


cdef inline double given_variance(Log log, Py_ssize_t row, int i) noexcept nogil:
    cdef Entry R = at(log.R, row)
    if not R.data:
        return log.sensor.base.given.variances[i]
    return R.data[i * (log.m + 1) if R.size > log.m else i * (R.size > 1)]


cdef inline void record_estimate(const Record *record, Engine engine, const Belief *belief,
                                 bint mirrored, Log log, Py_ssize_t row) noexcept nogil:
    """x and P, and the reading that they imply. An update leaves P `mirrored`."""
    cdef int i
    cdef int n = log.n
    cdef int m = log.m
    cdef const double *h
    cdef double r, spread
    if record.x:
        for i in range(n):
            record.x[row * n + i] = belief.x[i]
    if record.P and (belief.factored or not mirrored):
        engine.read_P(belief, record.P + row * n * n)
    elif record.P:
        for i in range(n):
            copy(n, belief.P + i * engine.stride, record.P + (row * n + i) * n)
    # The sensor blanks a row's own H and R where its reading is missing, so read them afresh.
    for i in range(m if record.z_mean or record.z_variance or record.z_spread else 0):
        h = log.sensor.base.given.H + i * engine.stride
        if log.H.data:
            h = at(log.H, row).data + i * n
        if record.z_mean:
            record.z_mean[row * m + i] = dot(n, h, belief.x, 1, 0.0)
        if record.z_variance or record.z_spread:
            spread_of(n, engine.stride, belief, h, record.work)
            spread = covariance_of(n, belief, h, record.work, record.work)
            if record.z_spread:
                record.z_spread[row * m + i] = spread
            if record.z_variance:
                r = given_variance(log, row, i)
                if record.log_scale >= 0:
                    r *= exp(2.0 * belief.x[record.log_scale])
                record.z_variance[row * m + i] = r + spread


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


cdef inline void record_giving_way(const Verdicts *verdicts, RobustUpdate robust, int n,
                                   Py_ssize_t row) noexcept nogil:
    if verdicts.waited:
        verdicts.waited[row] = robust.waited
    if verdicts.jump and robust.jump:
        copy(n, robust.jump, verdicts.jump + row * n)


cdef inline void record_verdict(const Verdicts *verdicts, RobustUpdate robust, Engine engine,
                                Log log, Py_ssize_t row) noexcept nogil:
    """What a robust update made of the row. Call it after `record_update`."""
    cdef int i, j
    cdef int n = log.n
    cdef int m = log.m
    if verdicts.rejected:
        verdicts.rejected[row] = robust.rejected
    for i in range(n * m if verdicts.K and robust.rejected else 0):
        verdicts.K[row * n * m + i] = 0.0
    if robust.waited or robust.jump:
        record_giving_way(verdicts, robust, n, row)
    for i in range(m if verdicts.scales else 0):
        verdicts.scales[row * m + i] = given_variance(log, row, i)
    for i in range(m if verdicts.R else 0):
        verdicts.R[row * m + i] = log.sensor.given.variances[i]
    if not verdicts.Q:
        return
    cdef double *Q = verdicts.Q + row * n * n
    for i in range(n):
        for j in range(i + 1):
            Q[i * n + j] = log.transition.Q[i * engine.stride + j] if log.transition else 0.0
            Q[j * n + i] = Q[i * n + j]
