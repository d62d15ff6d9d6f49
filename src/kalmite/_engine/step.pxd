# The step. Every filter class, every series and every lane that fails comes through here:
#
#     load(source, filter, ...)        the source makes a Transition and a Measurement
#     step(filter, transition, ...)    the filter takes them
#     source.correct(filter)           a nonlinear source moves its nominal state
#
# `advance` is the same for a pack of filters in lanes.

from libc.math cimport isnan

from kalmite._base.inputs cimport at
from kalmite._engine.core cimport (
    Arguments, Factors, FilterBatch, Sensor, Source, gated_step, student_step,
)
from kalmite._engine.filter cimport Filter, Measurement, attempt, commit
from kalmite._isa.pack cimport Lanes
from kalmite._isa.table cimport OK, RAISED, Status, Transition
from kalmite.kernels.singular_noise cimport separate_values


cdef inline Status step(Filter *filter, const Transition *transition,
                        Measurement *measurement) noexcept nogil:
    """Predict unless `transition` is NULL, and then update unless `measurement` is.

    On failure nothing changes. After an update, `filter.prior`, `filter.update` and the
    measurement describe it. Call `reserve_components` first if it is larger than the model's.
    """
    if filter.student:
        return student_step(filter, transition, measurement)
    if filter.gate and measurement:
        return gated_step(filter, transition, measurement)
    cdef Status status = attempt(filter, transition,
                                 &measurement.components if measurement else NULL)
    if status == OK:
        commit(filter)
    return status


cdef inline Status load(Source source, Filter *filter, const Arguments *given, Py_ssize_t row,
                        bint predict, const double *z) except RAISED nogil:
    """Set a source's transition, and its measurement unless z is NULL, for a row of arguments."""
    if source.estimate:
        return source.linearize(filter, given, row, predict, z)
    return load_linear(source, given, row, predict, z)


cdef inline Status load_linear(Source source, const Arguments *given, Py_ssize_t row, bint predict,
                               const double *z) noexcept nogil:
    """`load` from the model's matrices, or from those that are given in their place."""
    cdef Status status = OK
    source.transition = &source.dynamics.transition if predict else NULL
    if predict and given.moves:
        source.transition = &source.varied.transition
        status = source.varied.vary(given, row)
        source.culprit = source.varied.culprit
    if z and status == OK:
        status = hold(source.sensor, given, row, z)
        if status != OK:
            source.culprit = source.sensor.culprit
    return status


cdef inline Status hold(Sensor sensor, const Arguments *given, Py_ssize_t row,
                        const double *z) noexcept nogil:
    """Make the sensor's measurement a copy of z, with a row's H and R if they are given.

    The sensor must have room for m components, and for matrices if any is given or R is correlated.
    """
    cdef int i
    cdef int m = given.m
    cdef bint gaps = False
    cdef Status status
    cdef Measurement *held = &sensor.measurement
    for i in range(m):
        held.z[i] = z[i]
        gaps |= isnan(z[i])
    if given.H.data or given.R.data or held.varied or (held.given.R and gaps):
        status = sensor.vary(m, at(given.H, row), at(given.R, row), held.z)
        if status != OK:
            return status
    if held.given.R:
        separate_values(sensor.n, m, sensor.stride, held.given.L, held.components.H,
                        held.components.r, held.z, held.whitened)
    return OK


cdef inline double *estimate_of(Source source, Filter *filter) noexcept nogil:
    """The estimate between steps, where a nonlinear filter's error is zero."""
    return source.estimate if source.estimate else filter.now.x


cdef inline bint advance(FilterBatch filters, Factors **factors, Factors **targets) noexcept nogil:
    """Step `filters.pack` from its old state and each lane's `factors` to its new state.

    `commit_factors` will put the new factors in `targets`, which may be the same array.
    """
    if (filters.all_alone or (filters.moves_apart and not filters.fill_transitions())
            or (filters.pack.z and filters.pack.uneven and not filters.fill_noises())):
        return filters.redo(factors, targets, True)
    return filters.kernel(&filters.pack) or filters.redo(factors, targets, False)


cdef inline double step_cost(const Lanes *lanes, int n, int m) noexcept nogil:
    """Roughly the nanoseconds of one filter's step, to judge whether threads will pay."""
    cdef double products = <double>n * n * (n + 2 * m)
    return (20 + 0.6 * products) / lanes.width if lanes.kernel_for(n) else 100 + 0.1 * products
