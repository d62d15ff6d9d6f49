# One long series in vector lanes.
#
# A filter forgets where it started. So each lane takes its own stretch of the series, from a guess,
# and then runs on into the next lane's stretch, overwriting it, until it meets the state that the
# next lane had there. From that row on, the next lane's work was right. If they never meet, as when
# there is no process noise, only the first lane's work counts.

cdef enum:
    MARKS = 40
    FIRST_LENGTH = 2039  # a power of two would put every lane in the same sets of the cache
    LONGEST = 65_521

# How closely two lanes must agree: P as correlations, x in deviations or in `regression_scale`.
cdef double CLOSE = 5e-14
# Far from zero that admits more than this many deviations, which rounding need not explain. Such
# lanes must agree at two marks in a row: by the second, little but rounding is left of a guess.
cdef double NEGLIGIBLE = 1e-7


@cython.final
cdef class ParallelInTime:
    """For a `Job` whose F, Q, B, H and R are the same in every row, into `arrays`."""

    cdef SeriesBatch batch
    cdef int n
    cdef Py_ssize_t length  # of each lane's stretch in the next round; 0 once it has given up
    cdef double log_likelihood  # of the last round
    # At each mark, a few rows into the stretches: the lanes' states, and their scores since the
    # mark before. The last scores reach to the end of the stretches.
    cdef Py_ssize_t marks[MARKS]
    cdef bint plain[MARKS]
    cdef double scores[MARKS + 1][MOST_LANES]
    cdef double *states

    def __cinit__(self, job, dict arrays):
        u = job.u if getattr(job.u, "ndim", 0) and len(job.u) > 1 else None
        self.batch = SeriesBatch(job._replace(predict_first=True, start=None), job.z, u, None,
                                 arrays, False)
        self.batch.fresh, self.n = False, self.batch.series.n
        self.states = allocate(MARKS * state_size(self.n) * self.batch.width)
        self.length = FIRST_LENGTH

    def __dealloc__(self):
        release(self.states)

    cdef Py_ssize_t advance(self, Filter *filter, Py_ssize_t row, Py_ssize_t stop) noexcept nogil:
        """Move the filter's plain belief on from a row, and return the row that it has reached."""
        cdef int lane, mark
        cdef int count = 0
        cdef int last = self.batch.width - 1
        cdef int size = state_size(self.n) * self.batch.width
        cdef Py_ssize_t length = (stop - row) // self.batch.width
        cdef Py_ssize_t depth = 16
        cdef double[MOST_LANES] overrun
        cdef double total = 0.0
        cdef double apart = INFINITY
        cdef double before
        if length > self.length + self.length // 2:
            length = self.length
        self.log_likelihood, self.length = 0.0, 0
        # After an error, which may be a guess's fault, the single filter goes on and names it.
        if not self.start_lanes(filter, row, length):
            return row
        while depth <= length and count < MARKS:
            if not self.filter_to(depth, self.scores[count]):
                return row
            self.marks[count], self.plain[count] = depth, self.all_plain()
            memcpy(self.states + count * size, state_at(self.batch, depth), size * sizeof(double))
            count += 1
            depth += max(16, depth // 4)
        if not self.filter_to(length, self.scores[count]):
            return row
        for mark in range(count + 1):
            self.log_likelihood += self.scores[mark][0]

        self.batch.rows[last] = -1  # it has reached the end of the round
        for mark in range(count):
            if not self.filter_to(length + self.marks[mark], overrun):
                self.log_likelihood = 0.0
                return row
            self.log_likelihood += overrun[0]
            for lane in range(1, last):
                total += overrun[lane]
            before, apart = apart, self.distance(mark)
            if apart <= NEGLIGIBLE or fmax(before, apart) < INFINITY:
                self.length = min(max(length, 32 * self.marks[mark] + 1), LONGEST)
                for lane in range(1, last + 1):
                    for depth in range(mark + 1, count + 1):
                        total += self.scores[depth][lane]
                self.log_likelihood += total
                self.hand_over(last, filter)
                return row + length * self.batch.width
        if stop - row > 200 * length and length < LONGEST // 4:
            self.length = 4 * length + 1
        self.hand_over(0, filter)
        return row + self.batch.row

    cdef bint start_lanes(self, Filter *filter, Py_ssize_t row, Py_ssize_t length) noexcept nogil:
        """Put the filter's belief in the first lane, and the same P with x = 0 in the others."""
        cdef int lane
        cdef Belief *guess = filter.trial.new
        self.batch.clear()
        self.batch.origin, self.batch.spacing = row, length
        copy_belief(filter, filter.now, guess)
        memset(guess.x, 0, self.n * sizeof(double))
        for lane in range(self.batch.width):
            if not self.batch.start_lane(lane, lane, guess if lane else filter.now,
                                         NULL if lane else filter.gate):
                return False
        return True

    cdef bint filter_to(self, Py_ssize_t stop, double *scores) noexcept nogil:
        """Filter up to a row of the stretches, and write each lane's score since the last call."""
        cdef int lane
        self.batch.clear_scores()
        if not self.batch.filter_to(stop):
            return False
        for lane in range(self.batch.width):
            scores[lane] = self.batch.log_likelihood_of(lane)
        return True

    cdef void hand_over(self, int lane, Filter *filter) noexcept nogil:
        self.batch.belief_of(lane, filter.now)
        if filter.gate:
            copy_runs(self.batch.filters.gates[lane], filter.gate)

    cdef bint all_plain(self) noexcept nogil:
        """Whether x and P are all that the lanes know: none has factors, or a run of its gate."""
        cdef int lane
        for lane in range(self.batch.width):
            if self.batch.rows[lane] >= 0 and (factors_at(self.batch, self.batch.row)[lane]
                                               or self.batch.filters.pack.gate_alarm[lane]):
                return False
        return True

    cdef double distance(self, int mark) noexcept nogil:
        """The most deviations by which a lane's x differs from what the next one held at a mark.

        Plain rounding is left out. It is infinite unless x and P are both `CLOSE`.
        """
        cdef int i, j, lane, at
        cdef int n = self.n
        cdef int width = self.batch.width
        cdef const double *now
        cdef const double *then
        cdef double std, scale, difference
        cdef double most = 0.0
        if not (self.plain[mark] and self.all_plain()):
            return INFINITY
        for lane in range(width - 1):
            now = state_at(self.batch, self.batch.row) + lane
            then = self.states + mark * state_size(n) * width + lane + 1
            for i in range(n):
                std = sqrt(now[P_at(n, i, i) * width])
                difference = fabs(now[i * width] - then[i * width])
                scale = regression_scale(n, width, now, i)
                if difference > CLOSE * fmax(std, scale):
                    return INFINITY
                difference -= ROUNDING * scale
                if difference > 0.0:
                    most = fmax(most, difference / std if std > 0.0 else INFINITY)
                for j in range(i + 1):
                    at = P_at(n, i, j) * width
                    if fabs(now[at] - then[at]) > CLOSE * std * sqrt(now[P_at(n, j, j) * width]):
                        return INFINITY
        return most


cdef double regression_scale(int n, int width, const double *lane, int i) noexcept nogil:
    """The scale of the rounding errors in x[i]: each state's size, by x[i]'s regression on it."""
    cdef int j
    cdef double variance, covariance
    cdef double scale = 0.0
    for j in range(n):
        variance = lane[P_at(n, j, j) * width]
        covariance = lane[P_at(n, max(i, j), min(i, j)) * width]
        if variance > 0.0:
            scale = fmax(scale, fabs(covariance / variance * lane[j * width]))
    return scale


cdef inline Py_ssize_t shortest_stretch(int n) noexcept nogil:
    """Below this, a round that fails costs too much beside one that works."""
    return 120 if n <= 4 else 800
