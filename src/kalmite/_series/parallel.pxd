cimport cython

from kalmite._engine.engine cimport Engine
from kalmite._isa.pack cimport MOST_LANES
from kalmite._series.batch cimport SeriesBatch

cdef enum:
    MARKS = 40


@cython.final
cdef class ParallelInTime:
    cdef SeriesBatch batch
    cdef int n, m, controls
    cdef const double *z
    cdef const double *u
    cdef double *x
    cdef double *P
    cdef Py_ssize_t length  # of each lane's stretch in the next round; 0 once it has given up
    cdef double log_likelihood  # of the last round
    # At each mark, a few rows into the stretches: the lanes' states, and their scores since the
    # mark before. The last scores reach to the end of the stretches.
    cdef Py_ssize_t marks[MARKS]
    cdef bint plain[MARKS]
    cdef double scores[MARKS + 1][MOST_LANES]
    cdef double *states

    cdef Py_ssize_t advance(self, Engine engine, Py_ssize_t row, Py_ssize_t stop) noexcept nogil
    cdef bint start_lanes(self, Engine engine, Py_ssize_t row, Py_ssize_t length) noexcept nogil
    cdef bint filter_to(self, Py_ssize_t stop, double *scores) noexcept nogil
    cdef bint all_plain(self) noexcept nogil
    cdef double distance(self, int mark) noexcept nogil


cdef inline Py_ssize_t shortest_stretch(int n) noexcept nogil:
    """Below this, a round that fails costs too much beside one that works."""
    return 120 if n <= 4 else 800
