cimport cython

from kalmite._bank.distances cimport Detections
from kalmite._bank.tracks cimport Tracks
from kalmite._base.inputs cimport Entry
from kalmite._engine.dynamics cimport Overrides
from kalmite._engine.filter_batch cimport FilterBatch


cdef struct Task:  # one call's arguments, with a row for each selected track
    const Overrides *overrides  # NULL for no predict
    Entry z, R  # z is left out for no update
    const Detections *detections  # if not NULL, measure these instead


@cython.final
cdef class BankWorkers:
    cdef readonly object threads
    cdef Tracks tracks
    cdef bint loaded  # whether the batch's engine holds the P that all of a call's tracks share
    cdef FilterBatch filters  # the calling thread's
    cdef list batches  # of all threads
    cdef Task task
    cdef double lane_cost, careful_cost

    cdef int step(self, const Overrides *overrides, Entry z, Entry R) except -1
    cdef int measure(self, z, Entry R, out) except -1
    cdef int run(self, double cost) except -1
    cdef bint work(self, FilterBatch filters, Py_ssize_t start, Py_ssize_t stop) noexcept nogil
    cdef int complain(self, FilterBatch filters) except -1
    cdef object add(self, Entry x, Entry P, Py_ssize_t count)
    cdef int set_P(self, Entry P) except -1
    cdef int write_P(self, Entry P, Py_ssize_t row, int slot, double *states,
                     const char *name) except -1
    cdef void settle(self, bint keep) noexcept
