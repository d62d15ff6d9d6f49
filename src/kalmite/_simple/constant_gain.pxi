# What a `SteadyStateFilter` does to its state: the loop, its first readings and its errors.

cdef enum:
    PRODUCTS_BETWEEN_SIGNALS = 20_000_000  # multiplications: a few milliseconds of work


@cython.final
cdef class GainLoop:
    """A model and a gain in the loop's layout. It never changes."""

    cdef ConstantGain rule
    cdef const Table *table
    cdef Dynamics dynamics
    cdef object model, K
    cdef int stride
    cdef double *block

    def __cinit__(self, model, K):
        cdef Entry entry
        cdef int m, n
        self.dynamics, self.model = require_model(model)._dynamics, model
        m, n = model.H.shape
        K = as_floats(K, "K")
        as_matrix(K, "K", n, m, -1, &entry)
        self.K = frozen(K.reshape(n, m).copy())
        self.stride = padded(table_for(n), n)
        self.table = table_for(n)

        transition = model.F if model.B is None else np.hstack([model.F, model.B])
        with np.errstate(all="ignore"):
            corrected = (np.eye(n) - self.K @ model.H) @ transition
        rows = np.zeros((2 * (len(transition.T) + m), self.stride))
        rows[:, :n] = np.vstack([corrected.T, self.K.T, transition.T, model.H])
        if not all_finite(data_of(rows), rows.size):
            fail(NOT_FINITE, "K")
        self.block = allocate(rows.size)
        memcpy(self.block, data_of(rows), rows.nbytes)
        cdef double *cursor = self.block
        self.rule.n, self.rule.m, self.rule.controls = n, m, self.dynamics.controls
        self.rule.whole = carve(&cursor, rows.size // 2)
        self.rule.transition = carve(&cursor, transition.shape[1] * self.stride)
        self.rule.H = cursor

    def __dealloc__(self):
        release(self.block)

    cdef int add_controls(self, u, Py_ssize_t count, Rows *rows) except -1:
        cdef Arguments change
        rows.u, rows.onward = NULL, 0
        if u is not None or self.rule.controls:
            self.dynamics.describe(None, None, None, None, u, count, &change)
            rows.u, rows.onward = change.u.data, change.u.onward
        return 0

    cdef int blame(self, const Rows *rows, bint series) except -1:
        """Raise the error for the first row whose estimate is not finite."""
        cdef int i
        cdef Py_ssize_t row = 0
        while row + 1 < rows.count and all_finite(rows.out + row * self.rule.n, self.rule.n):
            row += 1
        where = f"row {row}: " if series else ""
        if not all_finite(rows.u + row * rows.onward, self.rule.controls):
            fail(NOT_FINITE, "u", where)
        for i in range(self.rule.m):
            if isinf(rows.z[row * self.rule.m + i]):
                fail(INFINITE_Z, NULL, where)
        return fail(OVERFLOW, NULL, where)

    cdef object advance(self, Rows rows, double *x, waiting, bint series, bint share):
        """Step x, which 3 rows of scratch follow. Returns what is left of `waiting`.

        With `share`, other threads run meanwhile. So may a signal's handler, if it takes long.
        """
        cdef Rows part = rows
        cdef Py_ssize_t done = 0
        cdef int n = self.rule.n
        cdef Py_ssize_t cost = <Py_ssize_t>self.stride * (n + self.rule.m + self.rule.controls)
        cdef Py_ssize_t most = 1 + PRODUCTS_BETWEEN_SIGNALS // (10 + cost)
        while done < rows.count:
            part.z, part.u = rows.z + done * self.rule.m, rows.u + done * rows.onward
            part.out, part.count = rows.out + done * n, min(rows.count - done, most)
            if waiting is not None:
                awaited = waiting.awaited * 1.0
                part.count = rows_without(self.rule.m, data_of(awaited), &part)
            if not part.count:
                waiting = self.place(part, x, waiting)
            elif share:
                with nogil:
                    self.table.constant_gain(&self.rule, &part, x, x + self.stride)
            else:
                self.table.constant_gain(&self.rule, &part, x, x + self.stride)
            if not all_finite(x, n):
                self.blame(&rows, series)
            if rows.count > most:
                PyErr_CheckSignals()
            done += max(part.count, 1)
        return waiting

    cdef object place(self, Rows row, double *x, waiting):
        """Step through one row that sets unknown states outright."""
        cdef int n = self.rule.n
        z, gaps = np.array([row.z[i] for i in range(self.rule.m)]), np.full(self.rule.m, NAN)
        row.z, row.count = data_of(gaps), 1
        self.table.constant_gain(&self.rule, &row, x, x + self.stride)
        if not all_finite(x, n):
            return waiting
        placed, waiting = waiting.take(self.model, self.K, np.array([x[i] for i in range(n)]), z)
        memcpy(x, data_of(placed), n * sizeof(double))
        memcpy(row.out, x, n * sizeof(double))
        return waiting


cdef Py_ssize_t rows_without(int m, const double *awaited, const Rows *rows) noexcept:
    """How many rows come before the first that has an awaited reading."""
    cdef Py_ssize_t row
    cdef int i
    for row in range(rows.count):
        for i in range(m):
            if awaited[i] and not isnan(rows.z[row * m + i]):
                return row
    return rows.count
