cimport cython
from libc.stdint cimport int64_t

from kalmite._engine.filter_batch cimport Factors, FilterBatch


cdef struct Slots:  # arrays with an entry for each slot
    int64_t *ids  # ascending; negated once the track is removed
    Factors **factors
    int *rows  # its row among all the tracks, or -1
    int *picked  # its row among the ids of this call, or -1
    int *packs  # not by slot: the packs that hold a picked slot
    int *index  # not by slot: a hash table from id to slot + 1, of 2 ** (64 - shift) entries
    int shift


@cython.final
cdef class Tracks:
    cdef int width, size  # lanes in a pack, and numbers in a lane
    cdef int capacity, used  # slots
    cdef int count  # tracks
    cdef Py_ssize_t careful  # tracks that have factors
    cdef int64_t next_id
    cdef double *now
    cdef double *spare  # where a call writes, so that it changes nothing until it `commit`s
    cdef Slots slots
    cdef bint renumber  # whether `slots.rows` is out of date
    # What `select` found: each slot's row, how many rows and packs there are, and which packs
    # (NULL for all of them).
    cdef const int *rows
    cdef int row_count, pack_count
    cdef const int *packs

    cdef int select(self, ids) except -1
    cdef int pick(self, const int64_t *ids, Py_ssize_t count) except -1
    cdef void unselect(self) noexcept
    cdef int reserve_spare(self) except -1
    cdef void commit(self) noexcept
    cdef int make_room(self, Py_ssize_t count) except -1
    cdef int resize(self, Py_ssize_t capacity) except -1
    cdef void enrol(self, int64_t id) noexcept
    cdef void index_slot(self, int slot) noexcept
    cdef int remove(self, ids) except -1
    cdef void compact(self) noexcept
    cdef object selected_ids(self)
    cdef dict save(self, FilterBatch filters)
    cdef int load(self, saved, FilterBatch filters) except -1


cdef object as_ids(object ids)


cdef inline double *lane_of(Tracks tracks, double *states, Py_ssize_t slot) noexcept nogil:
    """A slot's first number in `now` or `spare`. The others follow `width` apart."""
    return states + (slot & -tracks.width) * tracks.size + (slot & (tracks.width - 1))


cdef inline Factors **aim(Tracks tracks, FilterBatch filters, Py_ssize_t k) noexcept nogil:
    """Point the batch at the k-th selected pack, and return its lanes' factors."""
    cdef Py_ssize_t slot = (tracks.packs[k] if tracks.packs else k) * tracks.width
    filters.pack.rows = tracks.rows + slot
    filters.pack.old = tracks.now + slot * tracks.size
    filters.pack.new = tracks.spare + slot * tracks.size
    return tracks.slots.factors + slot
