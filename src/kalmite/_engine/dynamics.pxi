# F, Q and B in the kernels' layout: a model's own, or with one call's arguments in their place.

cdef Dynamics blank_dynamics(int n, Discretizer discretizer):
    cdef Dynamics self = Dynamics.__new__(Dynamics)
    self.n, self.table, self.discretizer = n, table_for(n), discretizer
    self.stride = padded(self.table, n)
    self.reserve()
    return self


cdef object matrix_of(const Table *table, int n, const double *F):
    """A transition's F as a read-only array."""
    return unpadded(F, n, n, F_down(table, n), F_across(table, n))


cdef bint has_half_turn(int n, const double *F, double *exact) noexcept:
    """Whether F turns two states by pi or 2 pi, with a sine that is rounding error and not zero.

    With no prior, that trace would determine a state that no sensor sees. Unless `exact` is NULL,
    the sines are made zero there.
    """
    cdef int i, j
    cdef bint found = False
    for i in range(n):
        for j in range(i):
            if 0.0 < fabs(F[i * n + j]) < 1e-14 * fabs(F[i * n + i]):
                if F[j * n + i] == -F[i * n + j] and F[j * n + j] == F[i * n + i]:
                    found = True
                    if exact:
                        exact[i * n + j] = exact[j * n + i] = 0.0
    return found


def matrix_dynamics(F, Q, B, str name="F"):
    """A model's dynamics. `name` is what its user calls F."""
    cdef Entry F_entry, Q_entry, B_entry
    F, Q, B = as_floats(F, name), as_floats(Q, "Q"), floats(B, "B")
    n = len(F) if F.ndim else 1
    if F.shape not in ((), (1,), (n, n)) or n == 0:
        raise ValueError(f"{name} must be a square matrix, got shape {F.shape}")
    if n > LARGEST:
        raise ValueError(f"{name} has {n} states, but the limit is {LARGEST}")
    cdef Dynamics self = blank_dynamics(n, None)
    as_matrix(F, name, n, n, -1, &F_entry)
    if name == "F" and has_half_turn(n, F_entry.data, NULL):
        F = F.copy()
        F_entry.data = data_of(F)
        has_half_turn(n, F_entry.data, data_of(F))
    as_covariance(Q, "Q", n, -1, &Q_entry)
    self.controls = as_matrix(B, "B", n, -1, -1, &B_entry)
    if self.load_F(F_entry.data) != OK:
        fail(NOT_FINITE, name.encode())
    cdef Status status = self.load_Q(Q_entry)
    if status != OK:
        fail(status, "Q")
    if not all_finite(B_entry.data, B_entry.size):
        fail(NOT_FINITE, "B")
    if self.controls:
        self.B_array = unpadded(B_entry.data, n, self.controls, self.controls, 1)
        self.B = data_of(self.B_array)
    return with_ldl(self)


def timed_dynamics(Discretizer discretizer not None):
    """A model's dynamics at its own time step."""
    cdef Dynamics self = blank_dynamics(discretizer.n, discretizer)
    self.controls = discretizer.controls
    self.load_dt(discretizer.dt, &self.B)
    if not all_finite(self.timed, self.n * (2 * self.stride + self.controls)):
        raise ValueError(f"overflow: dt={discretizer.dt} takes F, Q or B past the range of float64")
    return with_ldl(self)


cdef Dynamics with_ldl(Dynamics self):
    """Split Q now, so that no UD step has to."""
    self.transition.G, self.transition.w = self.own_G, self.own_w
    if self.transition.rank < 0:
        self.transition.rank = self.table.pivoted_ldl(self.n, self.transition.Q, self.work,
                                                      self.own_G, self.own_w)
    if self.transition.rank == self.n > 8:  # in triangular form, a UD predict skips half of it
        work = new_array(2, 2 * self.n + 2, self.stride)
        memset(self.own_G, 0, self.n * self.stride * sizeof(double))
        self.table.factor(self.n, self.transition.Q, data_of(work), self.own_G, self.own_w)
    return self


@cython.final
cdef class Dynamics:
    """A model's dynamics never change, so threads share them. Each makes its own `variation`."""

    def __dealloc__(self):
        release(self.block)

    def matrices(self):
        """A model's F, Q and B (or None) as read-only arrays, made when first asked for."""
        if self.arrays is not None:
            return self.arrays
        F = matrix_of(self.table, self.n, self.transition.F)
        Q = unpadded(self.transition.Q, self.n, self.n, self.stride, 1)
        B = unpadded(self.B, self.n, self.controls, self.controls, 1) if self.B else None
        with cython.critical_section(self):
            self.arrays = self.arrays or (F, Q, B)
        return self.arrays

    def roll(self, start, u, noise):
        """Turn each row of `noise` into the state F x + B u + noise. Both arrays must be clean."""
        cdef Py_ssize_t row
        cdef int i
        cdef Arguments given
        cdef const double *x = data_of(start)
        cdef double *out = data_of(noise)
        F, u = self.matrices()[0], floats(u, "u")
        self.describe(None, None, None, None, u, len(noise), &given)
        for row in range(len(noise)):
            for i in range(self.n):
                out[i] = dot(self.n, data_of(F) + i * self.n, x, 1, out[i])
            control(self.n, self.controls, self.B, at(given.u, row).data, out)
            if not all_finite(out, self.n):
                finite = all_finite(at(given.u, row).data, self.controls)
                fail(OVERFLOW if finite else NOT_FINITE, "u", f"row {row}: ")
            x = out
            out += self.n

    cdef Dynamics variation(self):
        cdef Dynamics other = blank_dynamics(self.n, self.discretizer)
        other.base, other.controls = self, self.controls
        return other

    cdef int reserve(self) except -1:
        cdef size_t square = self.n * self.stride
        cdef size_t work = square + self.stride
        cdef size_t timed = 0
        if self.discretizer is not None:
            work = max(work, <size_t>self.discretizer.work_size)
            timed = 2 * square + padded(self.table, self.n * self.discretizer.controls)
        self.block = allocate(3 * square + 2 * self.stride + timed + work)
        cdef double *cursor = self.block
        self.own_F, self.own_Q = carve(&cursor, square), carve(&cursor, square)
        self.own_G = carve(&cursor, square)
        self.own_w = carve(&cursor, self.stride)
        self.own_offset = carve(&cursor, self.stride)
        self.timed = carve(&cursor, timed)
        self.work = cursor
        self.timed_dt = NAN
        return 0

    cdef int describe(self, dt, F, Q, B, u, Py_ssize_t rows, Arguments *out) except -1:
        """Check the shapes of a predict's arguments, which `floats` has made."""
        if dt is not None and self.discretizer is None:
            raise ValueError(
                "dt and t need a model that knows its dynamics in time: make it with "
                "Model.continuous, random_walk, constant_velocity or constant_acceleration, "
                "and do not replace its F, Q or B; or pass F and Q for the step"
            )
        out.moves = not (dt is None and F is None and Q is None and B is None and u is None)
        as_vector(dt, "dt", 1, rows, &out.dt)
        as_matrix(F, "F", self.n, self.n, rows, &out.F)
        as_covariance(Q, "Q", self.n, rows, &out.Q)
        cdef int controls = as_matrix(B, "B", self.n, -1, rows, &out.B) or self.controls
        if controls and u is None:
            raise ValueError("u is required, because there is a B: pass u=0 for no control")
        if u is not None and not controls:
            raise ValueError("u was given, but there is no B to apply it: give the model a B")
        return as_vector(u, "u", controls, rows, &out.u)

    cdef Status vary(self, const Arguments *given, Py_ssize_t row) noexcept nogil:
        """Set `transition` to the model's, with this row's arguments in their place."""
        cdef int i
        cdef Status status = OK
        cdef const double *B = self.base.B
        cdef Entry u = at(given.u, row)
        self.transition = self.base.transition
        if given.dt.data and at(given.dt, row).data[0] != self.discretizer.dt:
            status = self.load_dt(at(given.dt, row).data[0], &B)
        if given.F.data and status == OK:
            status = self.load_F(at(given.F, row).data)
        if given.Q.data and status == OK:
            status = self.load_Q(at(given.Q, row))
        if not u.data or status != OK:
            return status
        if given.B.data:
            B = at(given.B, row).data
        for i in range(self.n):
            self.own_offset[i] = 0.0
        control(self.n, u.size, B, u.data, self.own_offset)
        self.transition.offset = self.own_offset
        if all_finite(self.own_offset, self.n):
            return OK
        self.culprit = "B"
        if not all_finite(u.data, u.size):
            self.culprit = "u"
            return NOT_FINITE
        return NOT_FINITE if given.B.data and not all_finite(B, self.n * u.size) else OVERFLOW

    cdef Status load_F(self, const double *F) noexcept nogil:
        cdef int i, j
        cdef int n = self.n
        cdef bint transposed = F_down(self.table, n) == 1
        cdef int down = 1 if transposed else n
        cdef int across = n if transposed else 1
        for i in range(n):
            for j in range(n):
                self.own_F[i * self.stride + j] = F[i * down + j * across]
        self.transition.F, self.culprit = self.own_F, "F"
        return OK if all_finite(F, n * n) else NOT_FINITE

    cdef Status load_Q(self, Entry Q) noexcept nogil:
        cdef bint diagonal
        cdef Status status = load_covariance(Q, self.n, self.stride, NULL, self.own_Q, &diagonal)
        self.transition.Q, self.transition.rank, self.culprit = self.own_Q, -1, "Q"
        if status != OK or diagonal:
            return status
        self.transition.G, self.transition.w = self.own_G, self.own_w
        self.transition.rank = self.table.pivoted_ldl(self.n, self.own_Q, self.work, self.own_G,
                                                      self.own_w)
        return INDEFINITE if self.transition.rank < 0 else OK

    cdef Status load_dt(self, double dt, const double **B) noexcept nogil:
        self.culprit = "dt"
        if not isfinite(dt):
            return NOT_FINITE
        if dt < 0.0:
            return BACKWARDS
        if dt != self.timed_dt:
            self.discretizer.fill(dt, self.work, self.timed)
            self.timed_dt = dt
        self.transition.F = self.timed
        self.transition.Q = self.timed + self.n * self.stride
        self.transition.rank = -1
        B[0] = self.timed + 2 * self.n * self.stride if self.controls else NULL
        return OK
