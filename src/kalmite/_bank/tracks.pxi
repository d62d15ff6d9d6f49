# A bank's tracks: their states in packs, and the way from an id to its slot.

cdef struct Slots:  # arrays with an entry for each slot
    int64_t *ids  # ascending; negated once the track is removed
    Factors **factors
    int *rows  # its row among all the tracks, or -1
    int *picked  # its row among the ids of this call, or -1
    int *packs  # not by slot: the packs that hold a picked slot
    int *index  # not by slot: a hash table from id to slot + 1, of 2 ** (64 - shift) entries
    int shift


cdef enum:
    MOST_TRACKS = 1 << 30


cdef object as_ids(object ids):
    """None, or ids as a clean vector of int64. It may run Python code, as `floats` may."""
    if ids is None or (
        cnp.PyArray_CheckExact(ids) and cnp.PyArray_TYPE(<cnp.ndarray>ids) == cnp.NPY_INT64
        and cnp.PyArray_NDIM(<cnp.ndarray>ids) == 1 and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>ids)
    ):
        return ids
    return whole_numbers(ids, "ids")


cdef inline size_t hashed(int64_t id, int shift) noexcept:
    """Fibonacci hashing, which spreads consecutive ids evenly."""
    return <uint64_t>id * 0x9E3779B97F4A7C15ULL >> shift


cdef inline size_t index_mask(int shift) noexcept:
    return <uint64_t>-1 >> shift


@cython.final
cdef class Tracks:
    """Slots are in the order of their ids. Removal leaves holes, until they are worth closing."""

    cdef int width, size  # lanes in a pack, and numbers in a lane
    cdef int capacity, used  # slots
    cdef int count  # tracks
    cdef Py_ssize_t factored  # tracks that have factors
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

    def __cinit__(self, FilterBatch filters not None):
        self.width, self.size, self.next_id = filters.width, state_size(filters.pack.n), 1
        self.resize(1)

    def __dealloc__(self):
        cdef int slot
        for slot in range(self.used if self.factored else 0):
            free(self.slots.factors[slot])
        release(<double *>self.slots.ids)
        release(self.now)
        release(self.spare)

    # ---- The tracks that one call works on. ----

    cdef int select(self, ids) except -1:
        """Select what `as_ids` made, or all tracks for None, until `unselect`. Returns how many."""
        cdef int slot
        cdef int row = 0
        if ids is not None:
            return self.pick(<const int64_t *>data_of(ids), cnp.PyArray_DIMS(<cnp.ndarray>ids)[0])
        if self.renumber:
            for slot in range(self.used):
                self.slots.rows[slot] = row if self.slots.ids[slot] > 0 else -1
                row += self.slots.ids[slot] > 0
            self.renumber = False
        self.rows, self.row_count, self.packs = self.slots.rows, self.count, NULL
        self.pack_count = (self.used + self.width - 1) // self.width
        return self.count

    cdef int pick(self, const int64_t *ids, Py_ssize_t count) except -1:
        cdef Py_ssize_t row
        cdef int slot, lane, first, unpicked
        cdef size_t place
        cdef Slots slots = self.slots
        cdef bint few = count < self.used // 3  # of more, nearly every pack would hold one
        self.rows, self.packs = slots.picked, slots.packs if few else NULL
        self.pack_count = 0 if few else (self.used + self.width - 1) // self.width
        for row in range(count):
            place = hashed(ids[row], slots.shift)
            while slots.index[place] and slots.ids[slots.index[place] - 1] != ids[row]:
                place = (place + 1) & index_mask(slots.shift)
            slot = slots.index[place] - 1
            if slot < 0 or ids[row] <= 0:
                why = "it was removed" if 0 < ids[row] < self.next_id else "it was never added"
                raise ValueError(f"ids must be in the bank, got the unknown id {ids[row]}: {why}")
            if slots.picked[slot] >= 0:
                raise ValueError(f"ids must all differ, got the repeated id {ids[row]}")
            if few:
                first, unpicked = slot & -self.width, -1
                for lane in range(self.width):
                    unpicked &= slots.picked[first + lane]
                if unpicked < 0:
                    slots.packs[self.pack_count] = first // self.width
                    self.pack_count += 1
            slots.picked[slot] = row
        self.row_count = count
        return count

    cdef void unselect(self) noexcept:
        cdef int k
        cdef size_t size = self.width * sizeof(int)
        if self.packs:
            for k in range(self.pack_count):
                memset(self.slots.picked + self.packs[k] * self.width, -1, size)
        elif self.rows == self.slots.picked:
            memset(self.slots.picked, -1, self.pack_count * size)
        self.rows = self.packs = NULL

    cdef object selected_ids(self):
        cdef int slot
        cdef cnp.npy_intp count = self.row_count
        ids = cnp.PyArray_SimpleNew(1, &count, cnp.NPY_INT64)
        for slot in range(self.used):
            if self.rows[slot] >= 0:
                (<int64_t *>data_of(ids))[self.rows[slot]] = self.slots.ids[slot]
        return frozen(ids)

    cdef int reserve_spare(self) except -1:
        if self.spare == NULL:
            self.spare = allocate(<size_t>self.capacity * self.size)
        return 0

    cdef void commit(self) noexcept:
        """Keep what has been written to the selected packs in `spare`."""
        cdef int k
        cdef size_t size = self.width * self.size
        if self.packs == NULL:
            self.now, self.spare = self.spare, self.now
            return
        for k in range(self.pack_count):
            memcpy(self.now + self.packs[k] * size, self.spare + self.packs[k] * size,
                   size * sizeof(double))

    # ---- Coming and going. ----

    cdef int make_room(self, Py_ssize_t count) except -1:
        """Make sure of `count` free slots after the used ones."""
        if self.used + count > MOST_TRACKS:
            raise ValueError(f"x0 has {count} rows, but a bank's limit is {MOST_TRACKS} tracks")
        if self.used + count > self.capacity:
            self.resize(max(self.used + count, self.used + self.used // 6 + 1))
        return 0

    cdef int resize(self, Py_ssize_t capacity) except -1:
        cdef int slot
        cdef Slots old = self.slots
        cdef Slots new
        capacity = (max(capacity, 1) + self.width - 1) & -self.width
        new.shift = 62
        while index_mask(new.shift) < <size_t>(capacity + capacity // 2):
            new.shift -= 1
        release(self.spare)  # first, so that there are never three copies of the states
        self.spare = NULL
        cdef double *states = allocate(capacity * self.size)
        try:
            new.ids = <int64_t *>allocate(4 * capacity + index_mask(new.shift) // 2 + 1)
        except MemoryError:
            release(states)
            raise
        new.factors = <Factors **>(new.ids + capacity)
        new.rows = <int *>(new.ids + 2 * capacity)
        new.picked, new.packs = new.rows + capacity, new.rows + 2 * capacity
        new.index = new.rows + 3 * capacity
        memset(new.rows, -1, 2 * capacity * sizeof(int))
        if self.used:
            memcpy(new.ids, old.ids, self.used * sizeof(int64_t))
            memcpy(new.factors, old.factors, self.used * sizeof(Factors *))
            memcpy(states, self.now, min(capacity, self.capacity) * self.size * sizeof(double))
        release(<double *>old.ids)
        release(self.now)
        self.slots, self.now, self.capacity, self.renumber = new, states, capacity, True
        for slot in range(self.used):
            self.index_slot(slot)
        return 0

    cdef void enrol(self, int64_t id) noexcept:
        """Make a track of the first free slot, whose state is already written."""
        self.slots.ids[self.used], self.slots.rows[self.used] = id, self.count
        self.index_slot(self.used)
        self.used += 1
        self.count += 1
        self.next_id = id + 1

    cdef void index_slot(self, int slot) noexcept:
        cdef size_t place = hashed(self.slots.ids[slot], self.slots.shift)
        while self.slots.index[place]:
            place = (place + 1) & index_mask(self.slots.shift)
        self.slots.index[place] = slot + 1

    cdef int remove(self, ids) except -1:
        cdef int k, slot, first
        cdef int count = self.select(ids)
        self.count -= count
        for k in range(self.pack_count):
            first = (self.packs[k] if self.packs else k) * self.width
            for slot in range(first, first + self.width):
                if self.rows[slot] >= 0:
                    self.slots.ids[slot] *= -1
                    self.factored -= self.slots.factors[slot] != NULL
                    free(self.slots.factors[slot])
                    self.slots.factors[slot] = NULL
                    self.renumber = True
        self.unselect()
        if self.used - self.count > self.used // 8:
            self.compact()
        if self.used < self.capacity // 4 - 64:
            with suppress(MemoryError):  # the tracks are gone, so it is too late to fail
                self.resize(2 * self.used)
        return 0

    cdef void compact(self) noexcept:
        """Close the holes."""
        cdef int slot
        cdef int kept = 0
        cdef Slots slots = self.slots
        memset(slots.index, 0, (index_mask(slots.shift) + 1) * sizeof(int))
        for slot in range(self.used):
            slots.rows[slot] = -1
            if slots.ids[slot] < 0:
                continue
            if kept < slot:
                slots.ids[kept], slots.factors[kept] = slots.ids[slot], slots.factors[slot]
                slots.factors[slot] = NULL
                copy_lane(self.size, lane_of(self, self.now, slot), self.width,
                          lane_of(self, self.now, kept), self.width)
            slots.rows[kept] = kept
            self.index_slot(kept)
            kept += 1
        self.used, self.renumber = kept, False

    # ---- Pickles. ----

    cdef dict save(self, FilterBatch filters):
        """The tracks as plain data that does not depend on the instruction set."""
        cdef int slot
        cdef double *lane
        states, factors = new_array(2, self.select(None), self.size), {}
        for slot in range(self.used):
            if self.rows[slot] < 0:
                continue
            lane = lane_of(self, self.now, slot)
            copy_lane(self.size, lane, self.width,
                      data_of(states) + <size_t>self.rows[slot] * self.size, 1)
            if self.slots.factors[slot]:
                filters.fetch(lane, self.slots.factors[slot], filters.filter.prior)
                factors[self.rows[slot]] = save_belief(filters.filter, filters.filter.prior)
        return {
            "ids": self.selected_ids(), "next_id": self.next_id, "states": states,
            "factors": factors,
        }

    cdef int load(self, saved, FilterBatch filters) except -1:
        """The inverse of `save`, into no tracks. It checks everything that a kernel relies on."""
        cdef int i, row
        cdef int n = filters.pack.n
        cdef double *lane
        cdef const double *state
        ids = whole_numbers(saved["ids"], "the pickled state is damaged: ids")
        states, factors = as_floats(saved["states"], "states"), _storage.fields(saved["factors"])
        next_id = saved["next_id"]
        if type(next_id) is not int or not 0 < next_id < 2**62:
            raise ValueError(f"the pickled state is damaged: next_id is {next_id!r}")
        if states.shape != (len(ids), self.size):
            raise ValueError(f"the pickled state is damaged: states has shape {states.shape}")
        if (np.diff(ids, prepend=0, append=next_id) <= 0).any() or (ids < 0).any():
            raise ValueError("the pickled state is damaged: its ids are out of order")
        self.make_room(len(ids))
        for row in range(len(ids)):
            state, lane = data_of(states) + <size_t>row * self.size, lane_of(self, self.now, row)
            copy_lane(self.size, state, 1, lane, self.width)
            self.enrol((<const int64_t *>data_of(ids))[row])
            if state[lowest_at(n)] == -INFINITY:
                load_belief(filters.filter, _storage.fields(factors.get(row)), filters.filter.prior)
                if not filters.store_factors(filters.filter.prior, self.slots.factors + row):
                    filters.complain("")
                self.factored += filters.commit_factors()
            if not all_finite(state, n if self.slots.factors[row] else self.size):
                raise ValueError("the pickled state is damaged: a track is not finite")
            for i in range(n):
                if state[P_at(n, i, i)] < 0.0:
                    raise ValueError("the pickled state is damaged: it holds a negative variance")
        self.next_id = next_id
        return 0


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
