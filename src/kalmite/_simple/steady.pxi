# The filter with a constant gain, for any number of states.

cdef enum:
    LONG_JOB = 50000  # multiplications that are worth releasing the GIL for
    PRODUCTS_BETWEEN_SIGNALS = 20_000_000  # multiplications: a few milliseconds of work


cdef class SteadyStateFilter:
    """The filter that a model settles to: ``x = F x + B u``, then ``x += K (z - H x)``.

    A missing component of z corrects nothing, and the others keep their gains.

    Parameters
    ----------
    model : Model
    x0 : (n,), optional
        The state before the first step, in place of the model's. Without it, each sensor's first
        measurement sets the states that it sees, if the model has no prior for them or a vague one.

    Examples
    --------
    >>> import kalmite as km
    >>> tracker = km.SteadyStateFilter(km.Model.constant_velocity(q=1.0, r=1.0, discrete=True))
    >>> tracker.K.round(3).tolist()
    [[0.75], [0.5]]
    >>> tracker.run([10.0, 14.0, None]).round(3).tolist()
    [[10.0, 0.0], [13.0, 2.0], [15.0, 2.0]]
    """

    cdef GainLoop loop
    cdef double *now  # x, then a spare x and its scratch
    cdef object waiting  # for first measurements, or None
    cdef size_t version  # counts changes
    cdef list snapshots
    cdef object __weakref__

    def __init__(self, model, x0=None):
        steady = require_model(model).steady_state()
        cdef GainLoop loop = GainLoop(model, steady.K)
        if x0 is None:
            install(self, loop, model.x0, "x0", Waiting.of(model, unknown_states(model, steady)))
        else:
            install(self, loop, x0, "x0", None)

    def __dealloc__(self):
        release(self.now)

    @classmethod
    def _with_gain(cls, model, K, unknown):
        """For `simplify`, which also knows gains for blocks that have no steady state."""
        cdef GainLoop loop = GainLoop(model, K)
        new = cls.__new__(cls)
        install(new, loop, model.x0, "x0", Waiting.of(model, unknown))
        return new

    def step(self, z, u=None):
        """Take in a measurement, of which components may be missing, and return the new x."""
        cdef GainLoop loop
        cdef GainRows row
        cdef double *spare
        if not is_clean(z):
            z = floats(z, "z")
        if u is not None:
            u = floats(u, "u")
        with cython.critical_section(self):
            loop = ready_loop(self)
            row.count, row.z = 1, as_measurement(z, loop.system.m)
            loop.add_controls(u, -1, &row)
            if self.waiting is None:
                spare = row.out = self.now + loop.stride
                memcpy(spare, self.now, loop.stride * sizeof(double))
                loop.table.constant_gain(&loop.system, &row, spare, spare + loop.stride)
                if not all_finite(spare, loop.system.n):
                    loop.blame(&row, False)
                memcpy(self.now, spare, loop.stride * sizeof(double))
                self.version += 1
                return snapshot(self.snapshots, self.now, loop.system.n)
        out = new_array(1, loop.system.n, 0)
        row.out = data_of(out)
        transact(self, loop, &row, False)
        return out

    def run(self, z, u=None):
        """Step through the rows of z, (T, m), and of u, and return the estimates, (T, n)."""
        cdef GainLoop loop
        cdef Entry components
        cdef GainRows rows
        if may_have_labels(z):
            check_run(z, u=u)
        z, u = floats(z, "z"), floats(u, "u")
        loop = ready_loop(self)
        if not (cnp.PyArray_Check(z) and cnp.PyArray_NDIM(z)):
            raise ValueError(f"z must have shape (T, {loop.system.m}), got one number: use step")
        rows.count = len(z)
        if cnp.PyArray_NDIM(z) == 1 and loop.system.m > 1 and np.isnan(z).all():
            z = np.full((rows.count, loop.system.m), NAN)
        as_vector(z, "z", loop.system.m, rows.count, &components)
        loop.add_controls(u, rows.count, &rows)
        out = new_array(2, rows.count, loop.system.n)
        rows.z, rows.out = components.data, data_of(out)
        transact(self, loop, &rows, True)
        return out

    @property
    def model(self):
        """The model that the gain was found for."""
        return ready_loop(self).model

    @property
    def K(self):
        """The gain, (n, m)."""
        return ready_loop(self).K

    @property
    def x(self):
        """The estimate, (n,). Assign a whole new value to change it."""
        with cython.critical_section(self):
            x = new_array(1, ready_loop(self).system.n, 0)
            memcpy(data_of(x), self.now, self.loop.system.n * sizeof(double))
        return frozen(x)

    @x.setter
    def x(self, value):
        install(self, ready_loop(self), value, "x", None)

    def __repr__(self):
        return f"<{type(self).__name__} with x={self.x.tolist()}>"

    def copy(self):
        """An independent filter that continues exactly as this one would."""
        return copy.copy(self)

    def __reduce__(self):
        cdef GainLoop loop
        with cython.critical_section(self):
            loop, waiting = ready_loop(self), self.waiting
            x = [self.now[i] for i in range(loop.system.n)]
        unknown, heard = [np.flatnonzero(mask).tolist() for mask in (waiting or ((), ()))[:2]]
        return _storage.pack(self, model=loop.model, K=loop.K, x=x, unknown=unknown, heard=heard)

    def __setstate__(self, state):
        saved = _storage.unpack(self, state)
        cdef GainLoop loop = GainLoop(saved["model"], saved["K"])
        unknown = np.isin(np.arange(loop.system.n), saved["unknown"])
        sensors = saved["heard"] if saved["format"] > 1 else []
        heard = np.isin(np.arange(loop.system.m), sensors)
        if heard.sum() != len(sensors):
            raise ValueError("the pickled state is damaged: it lists sensors that its model lacks")
        install(self, loop, saved["x"], "x", Waiting.of(loop.model, unknown, heard))


cdef inline GainLoop ready_loop(SteadyStateFilter kf):
    if kf.loop is None:
        raise ValueError("this filter has no model: SteadyStateFilter.__init__ was never called")
    return kf.loop


cdef int install(SteadyStateFilter kf, GainLoop loop, x, str name, waiting) except -1:
    cdef Entry entry
    x, snapshots = as_floats(x, name), [None, None]
    as_vector(x, name, loop.system.n, -1, &entry)
    if not all_finite(entry.data, loop.system.n):
        fail(NOT_FINITE, name.encode())
    cdef double *block = allocate(5 * loop.stride)
    memcpy(block, entry.data, loop.system.n * sizeof(double))
    with cython.critical_section(kf):
        # Swapped, so that nothing old is freed, which may run code, until all is in place.
        kf.loop, loop = loop, kf.loop
        kf.snapshots, snapshots = snapshots, kf.snapshots
        kf.now, block = block, kf.now
        kf.version += 1
        kf.waiting = waiting
    release(block)
    return 0


cdef int transact(SteadyStateFilter kf, GainLoop loop, const GainRows *rows, bint series) except -1:
    """Step a copy of the state. Keep it, unless another thread has moved the filter meanwhile."""
    cdef size_t version
    cdef size_t size = loop.stride * sizeof(double)
    cdef bint share = rows.count * loop.stride * (loop.system.n + loop.system.m) >= LONG_JOB
    cdef double *x = allocate(4 * loop.stride)
    try:
        while True:
            with cython.critical_section(kf):
                if kf.loop is not loop:
                    raise ValueError("this filter was given another model during the call")
                version, waiting = kf.version, kf.waiting
                memcpy(x, kf.now, size)
                waiting = loop.advance(rows[0], x, waiting, series, share)
                if kf.version == version:
                    memcpy(kf.now, x, size)
                    kf.version += 1
                    kf.waiting = waiting
                    return 0
            share = False
    finally:
        release(x)


@cython.final
cdef class GainLoop:
    """A model and a gain in the loop's layout. It never changes."""

    cdef ConstantGain system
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
        self.table, self.stride = table_for(n), padded(table_for(n), n)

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
        self.system.n, self.system.m, self.system.controls = n, m, self.dynamics.controls
        self.system.whole = carve(&cursor, rows.size // 2)
        self.system.transition = carve(&cursor, transition.shape[1] * self.stride)
        self.system.H = cursor

    def __dealloc__(self):
        release(self.block)

    cdef int add_controls(self, u, Py_ssize_t count, GainRows *rows) except -1:
        cdef Arguments change
        rows.u, rows.onward = NULL, 0
        if u is not None or self.system.controls:
            self.dynamics.describe(None, None, None, None, u, count, &change)
            rows.u, rows.onward = change.u.data, change.u.onward
        return 0

    cdef int blame(self, const GainRows *rows, bint series) except -1:
        """Raise the error for the first row whose estimate is not finite."""
        cdef int i
        cdef Py_ssize_t row = 0
        while row + 1 < rows.count and all_finite(rows.out + row * self.system.n, self.system.n):
            row += 1
        where = f"row {row}: " if series else ""
        if not all_finite(rows.u + row * rows.onward, self.system.controls):
            fail(NOT_FINITE, "u", where)
        for i in range(self.system.m):
            if isinf(rows.z[row * self.system.m + i]):
                fail(INFINITE_Z, NULL, where)
        return fail(OVERFLOW, NULL, where)

    cdef object advance(self, GainRows rows, double *x, waiting, bint series, bint share):
        """Step x, which 3 rows of scratch follow. Returns what is left of `waiting`.

        With `share`, other threads run meanwhile. So may a signal's handler, if it takes long.
        """
        cdef GainRows part = rows
        cdef Py_ssize_t done = 0
        cdef int n = self.system.n
        cdef Py_ssize_t cost = <Py_ssize_t>self.stride * (n + self.system.m + self.system.controls)
        cdef Py_ssize_t most = 1 + PRODUCTS_BETWEEN_SIGNALS // (10 + cost)
        while done < rows.count:
            part.z, part.u = rows.z + done * self.system.m, rows.u + done * rows.onward
            part.out, part.count = rows.out + done * n, min(rows.count - done, most)
            if waiting is not None:
                awaited = waiting.awaited * 1.0
                part.count = rows_without(self.system.m, data_of(awaited), &part)
            if not part.count:
                waiting = self.place(part, x, waiting)
            elif share:
                with nogil:
                    self.table.constant_gain(&self.system, &part, x, x + self.stride)
            else:
                self.table.constant_gain(&self.system, &part, x, x + self.stride)
            if not all_finite(x, n):
                self.blame(&rows, series)
            if rows.count > most:
                PyErr_CheckSignals()
            done += max(part.count, 1)
        return waiting

    cdef object place(self, GainRows row, double *x, waiting):
        """Step through one row that sets unknown states outright."""
        cdef int n = self.system.n
        z, gaps = np.array([row.z[i] for i in range(self.system.m)]), np.full(self.system.m, NAN)
        row.z, row.count = data_of(gaps), 1
        self.table.constant_gain(&self.system, &row, x, x + self.stride)
        if not all_finite(x, n):
            return waiting
        placed, waiting = waiting.take(self.model, self.K, np.array([x[i] for i in range(n)]), z)
        memcpy(x, data_of(placed), n * sizeof(double))
        memcpy(row.out, x, n * sizeof(double))
        return waiting


cdef Py_ssize_t rows_without(int m, const double *awaited, const GainRows *rows) noexcept:
    """How many rows come before the first that has an awaited component."""
    cdef Py_ssize_t row
    cdef int i
    for row in range(rows.count):
        for i in range(m):
            if awaited[i] and not isnan(rows.z[row * m + i]):
                return row
    return rows.count
