cimport cython
from cpython.object cimport PyObject

from kalmite._engine.engine cimport Engine
from kalmite._engine.filter_batch cimport Factors, FilterBatch
from kalmite._isa.pack cimport MOST_LANES
from kalmite._isa.table cimport Belief
from kalmite._series.backward cimport Backward
from kalmite._series.log cimport Log


@cython.final
cdef class SeriesBatch:
    cdef int width
    cdef Log log  # for the arguments of each row, which the lanes share
    cdef FilterBatch filters
    cdef Engine start  # holds the model's x0 and P0
    cdef object owners  # of what the pointers below point into
    # Lane k's row `row` is entry rows[k] * spacing + row of these. x and P may be NULL.
    cdef const double *z
    cdef const double *u  # NULL unless the lanes have controls of their own
    cdef double *x
    cdef double *P
    cdef Py_ssize_t spacing
    cdef Py_ssize_t row  # the next one
    cdef bint fresh  # row 0 has nothing to predict
    cdef int rows[MOST_LANES]
    cdef int used_lanes
    # The pack's state at the start and after each row, and its lanes' factors. Unless the batch
    # smooths, two states take turns and there is one set of factors.
    cdef double *tape
    cdef Factors **factors
    cdef Py_ssize_t place_mask, place_size
    cdef Py_ssize_t held  # how many of the factors are not NULL
    cdef list backwards  # a Backward for each lane, or None to filter
    cdef PyObject *pointers[MOST_LANES]  # the same, for use without the GIL
    cdef double *adjoints  # two packs of r and M

    cdef void clear(self) noexcept nogil
    cdef void clear_scores(self) noexcept nogil
    cdef bint start_lane(self, int lane, int row, const Belief *belief) noexcept nogil
    cdef bint filter_to(self, Py_ssize_t stop, bint record) noexcept nogil
    cdef bint load(self) noexcept nogil
    cdef bint smooth(self) noexcept nogil
    cdef bint back_alone(self, int lane, Backward backward, bint careful) noexcept nogil
    cdef void belief_of(self, int lane, Belief *out) noexcept nogil
    cdef double log_likelihood_of(self, int lane) noexcept nogil


cdef inline double *state_at(SeriesBatch batch, Py_ssize_t row) noexcept nogil:
    """The pack's state before a row."""
    return batch.tape + (row & batch.place_mask) * batch.place_size


cdef inline Factors **factors_at(SeriesBatch batch, Py_ssize_t row) noexcept nogil:
    """Each lane's factors before a row: NULL unless it is on the careful path."""
    return batch.factors + (row if batch.place_mask < 0 else 0) * batch.width
