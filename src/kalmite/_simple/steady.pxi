# The filter with a constant gain, for any number of states.

cdef enum:
    LONG_JOB = 50000  # multiplications that are worth releasing the GIL for


cdef class SteadyStateFilter:
    """The filter that a model settles to: ``x = F x + B u``, then ``x += K (z - H x)``.

    A missing component of z corrects nothing, and the others keep their gains.

    Parameters
    ----------
    model : Model
    x0 : (n,), optional
        The state before the first step, in place of the model's. Without it, each sensor's first
        reading sets the states that it sees, if the model has no prior for them or a vague one.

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
    cdef object waiting  # for first readings, or None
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
        """Take in a reading, of which components may be missing, and return the new x."""
        cdef GainLoop loop
        cdef Rows row
        cdef double *spare
        if not is_clean(z):
            z = floats(z, "z")
        if u is not None:
            u = floats(u, "u")
        with cython.critical_section(self):
            loop = ready_loop(self)
            row.count, row.z = 1, as_measurement(z, loop.rule.m)
            loop.add_controls(u, -1, &row)
            if self.waiting is None:
                spare = row.out = self.now + loop.stride
                memcpy(spare, self.now, loop.stride * sizeof(double))
                loop.table.constant_gain(&loop.rule, &row, spare, spare + loop.stride)
                if not all_finite(spare, loop.rule.n):
                    loop.blame(&row, False)
                memcpy(self.now, spare, loop.stride * sizeof(double))
                self.version += 1
                return snapshot(self.snapshots, self.now, loop.rule.n)
        out = new_array(1, loop.rule.n, 0)
        row.out = data_of(out)
        transact(self, loop, &row, False)
        return out

    def run(self, z, u=None):
        """Step through the rows of z, (T, m), and of u, and return the estimates, (T, n)."""
        cdef GainLoop loop
        cdef Entry components
        cdef Rows rows
        if may_have_labels(z):
            check_run(z, u=u)
        z, u = floats(z, "z"), floats(u, "u")
        loop = ready_loop(self)
        if not (cnp.PyArray_Check(z) and cnp.PyArray_NDIM(z)):
            raise ValueError(f"z must have shape (T, {loop.rule.m}), got one number: use step")
        rows.count = len(z)
        if cnp.PyArray_NDIM(z) == 1 and loop.rule.m > 1 and np.isnan(z).all():
            z = np.full((rows.count, loop.rule.m), NAN)
        as_vector(z, "z", loop.rule.m, rows.count, &components)
        loop.add_controls(u, rows.count, &rows)
        out = new_array(2, rows.count, loop.rule.n)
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
            x = new_array(1, ready_loop(self).rule.n, 0)
            memcpy(data_of(x), self.now, self.loop.rule.n * sizeof(double))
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
            x = [self.now[i] for i in range(loop.rule.n)]
        unknown, heard = [np.flatnonzero(mask).tolist() for mask in (waiting or ((), ()))[:2]]
        return _storage.pack(self, model=loop.model, K=loop.K, x=x, unknown=unknown, heard=heard)

    def __setstate__(self, state):
        saved = _storage.unpack(self, state)
        cdef GainLoop loop = GainLoop(saved["model"], saved["K"])
        unknown = np.isin(np.arange(loop.rule.n), saved["unknown"])
        sensors = saved["heard"] if saved["format"] > 1 else []
        heard = np.isin(np.arange(loop.rule.m), sensors)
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
    as_vector(x, name, loop.rule.n, -1, &entry)
    if not all_finite(entry.data, loop.rule.n):
        fail(NOT_FINITE, name.encode())
    cdef double *block = allocate(5 * loop.stride)
    memcpy(block, entry.data, loop.rule.n * sizeof(double))
    with cython.critical_section(kf):
        # Swapped, so that nothing old is freed, which may run code, until all is in place.
        kf.loop, loop = loop, kf.loop
        kf.snapshots, snapshots = snapshots, kf.snapshots
        kf.now, block = block, kf.now
        kf.version += 1
        kf.waiting = waiting
    release(block)
    return 0


cdef int transact(SteadyStateFilter kf, GainLoop loop, const Rows *rows, bint series) except -1:
    """Step a copy of the state. Keep it, unless another thread has moved the filter meanwhile."""
    cdef size_t version
    cdef size_t size = loop.stride * sizeof(double)
    cdef bint share = rows.count * loop.stride * (loop.rule.n + loop.rule.m) >= LONG_JOB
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
