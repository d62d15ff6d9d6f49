cimport cython

from kalmite._base.inputs cimport Entry
from kalmite._engine.dynamics cimport Dynamics, Overrides
from kalmite._engine.engine cimport Engine
from kalmite._engine.sensor cimport Sensor
from kalmite._isa.pack cimport MOST_LANES, Ellipsoid, Kernel, Lanes, Pack
from kalmite._isa.table cimport Belief, Status


cdef struct Factors:  # what a lane on the careful path keeps beside its state
    # The belief's rows follow this, from `lowest` on, and then its Augmented if it has one.
    Factors **home  # where `keep` will put it
    Factors *next  # of those that wait for `keep`
    int unknown
    double log_scale
    bint augmented
    int size  # of the rows, in doubles; 0 says that the lane has left the careful path


@cython.final
cdef class FilterBatch:
    cdef Pack pack
    cdef const Lanes *lanes
    cdef Kernel kernel
    cdef int width
    cdef Engine engine
    cdef Dynamics dynamics
    cdef Sensor sensor
    cdef Overrides overrides  # in these arguments, `onward` leads to the next filter's entry
    cdef Entry H, R
    cdef bint by_engine  # whether every lane must go alone
    cdef bint moves_apart  # whether the lanes have motions of their own
    cdef bint usual_transition, usual_sensor  # whether the pack holds the model's
    cdef Ellipsoid ellipsoid
    cdef double *gains  # m of the engine's rows
    cdef double *block
    cdef double redone[MOST_LANES]  # the log-likelihood of the steps that the engine made
    cdef Factors *waiting
    # Why the last call returned False.
    cdef Status status
    cdef const char *culprit
    cdef int row

    cdef bint failed(self, Status status, const char *culprit, int row) noexcept nogil
    cdef int complain(self, str where) except -1
    cdef bint set_transition(self, const Overrides *overrides) noexcept nogil
    cdef bint set_sensor(self, Entry H, Entry R) noexcept nogil
    cdef bint fill_transitions(self) noexcept nogil
    cdef bint fill_noises(self) noexcept nogil
    cdef bint redo(self, Factors **factors, Factors **homes, bint everyone) noexcept nogil
    cdef bint single_out(self, int row) noexcept nogil
    cdef void fetch(self, const double *lane, const Factors *factors, Belief *out) noexcept nogil
    cdef void show(self, const Belief *belief, double *lane) noexcept nogil
    cdef bint store(self, const Belief *belief, double *lane, Factors **home) noexcept nogil
    cdef bint store_factors(self, const Belief *belief, Factors **home) noexcept nogil
    cdef Py_ssize_t keep(self) noexcept nogil
    cdef void discard(self) noexcept nogil


cdef inline bint advance(FilterBatch filters, Factors **factors, Factors **homes) noexcept nogil:
    """Step `filters.pack` from its old state and each lane's `factors` to its new state.

    `keep` will put the new factors in `homes`, which may be the same array.
    """
    if (filters.by_engine or (filters.moves_apart and not filters.fill_transitions())
            or (filters.pack.z and filters.pack.uneven and not filters.fill_noises())):
        return filters.redo(factors, homes, True)
    return filters.kernel(&filters.pack) or filters.redo(factors, homes, False)


cdef inline double step_cost(const Lanes *lanes, int n, int m) noexcept nogil:
    """Roughly the nanoseconds of one filter's step, to judge whether threads will pay."""
    cdef double products = <double>n * n * (n + 2 * m)
    return (20 + 0.6 * products) / lanes.width if lanes.kernel_for(n) else 100 + 0.1 * products
