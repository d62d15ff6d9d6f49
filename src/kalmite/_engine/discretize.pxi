# F, Q and B for any time step, from dynamics in continuous time.

cdef enum:
    POWERS = 16

TERM = np.dtype([("index", np.intc), ("power", np.intc), ("coefficient", np.float64)])


cdef void product(int n, int width, double factor, const double *A, const double *B,
                  double *out) noexcept nogil:
    """out = factor A B, where A is n by n and B is n by `width`."""
    cdef int i, j, k
    cdef double a
    memset(out, 0, n * width * sizeof(double))
    for i in range(n):
        for k in range(n):
            a = factor * A[i * n + k]
            if a != 0.0:
                for j in range(width):
                    out[i * width + j] += a * B[k * width + j]


cdef bint accumulate(int size, const double *term, double *total) noexcept nogil:
    """total += term, and say whether that changed anything."""
    cdef int i
    cdef bint changed = False
    for i in range(size):
        changed |= total[i] + term[i] != total[i]
        total[i] += term[i]
    return changed


@cython.final
cdef class Discretizer:
    """The compiled form of a `Timing`."""

    def __init__(self, timing):
        cdef int n = len(timing.A)
        self.n, self.dt = n, timing.dt
        self.controls = 0 if timing.B is None else timing.B.shape[1]
        self.stride = padded(table_for(n), n)
        self.transposed = F_down(table_for(n), n) == 1
        polynomials = timing.polynomials()
        if polynomials is None:
            self.owners = timing.A, timing.W, timing.B if self.controls else timing.A
            self.A, self.W, self.B = (data_of(self.owners[0]), data_of(self.owners[1]),
                                      data_of(self.owners[2]))
            self.term_count = -1
            self.work_size = (5 * n + 2 * self.controls) * n + n * max(n, self.controls)
            return
        F, Q, B = polynomials
        flat = np.zeros((POWERS, n * (2 * self.stride + self.controls)))
        rows = flat[:, : 2 * n * self.stride].reshape(POWERS, 2, n, self.stride)
        rows[: len(F), 0, :, :n] = F.transpose(0, 2, 1) if self.transposed else F
        rows[: len(Q), 1, :, :n] = Q
        flat[: len(B), 2 * n * self.stride :] = B.reshape(len(B), -1)
        powers, indices = flat.nonzero()
        terms = np.empty(len(powers), TERM)
        terms["index"], terms["power"] = indices, powers
        terms["coefficient"] = flat[powers, indices]
        self.owners = (terms,)
        self.terms, self.term_count = <const Term *>data_of(terms), len(terms)

    cdef void fill(self, double dt, double *work, double *out) noexcept nogil:
        """Write F and Q as the kernels' rows, and then B. work holds `work_size` numbers."""
        cdef Py_ssize_t i
        cdef double[POWERS] powers
        memset(out, 0, self.n * (2 * self.stride + self.controls) * sizeof(double))
        if dt == 0.0:  # even noise that is drawn once a step
            for i in range(self.n):
                out[i * self.stride + i] = 1.0
        elif self.term_count < 0:
            self.integrate(dt, work, out)
        else:
            powers[0] = 1.0
            for i in range(self.terms[self.term_count - 1].power):
                powers[i + 1] = powers[i] * dt
            for i in range(self.term_count):
                out[self.terms[i].index] += self.terms[i].coefficient * powers[self.terms[i].power]

    cdef void integrate(self, double dt, double *work, double *out) noexcept nogil:
        """F = exp(A dt), with Q and B the integrals of exp(A t) W exp(A t)' and exp(A t) B.

        It sums Taylor series over a short step, then doubles that.
        Van Loan's matrix holds exp(-A dt), which a stiff A or a long step makes cancel or
        overflow. Carrying E = F - I keeps the digits of slow modes.
        """
        cdef int i, j, order
        cdef int doublings = 0
        cdef int n = self.n
        cdef int k = self.controls
        cdef double *E = work
        cdef double *Q = E + n * n
        cdef double *B = Q + n * n
        cdef double *E_term = B + n * k
        cdef double *Q_term = E_term + n * n
        cdef double *B_term = Q_term + n * n
        cdef double *F = B_term + n * k
        cdef double *spare = F + n * n
        cdef double row, column
        cdef double norm = 0.0
        for i in range(n):
            row = column = 0.0
            for j in range(n):
                row += fabs(self.A[i * n + j])
                column += fabs(self.A[j * n + i])
            norm = fmax(norm, fmax(row, column))
        while norm * dt > 0.5 and not isinf(norm):
            dt *= 0.5
            doublings += 1

        for i in range(n * n):
            E_term[i] = dt * self.A[i]
            Q_term[i] = dt * self.W[i]
        for i in range(n * k):
            B_term[i] = dt * self.B[i]
        memset(E, 0, n * (2 * n + k) * sizeof(double))
        for order in range(2, 2 * n + 40):
            if not accumulate(n * (2 * n + k), E_term, E):
                break
            product(n, n, dt / order, self.A, E_term, spare)
            memcpy(E_term, spare, n * n * sizeof(double))
            product(n, k, dt / order, self.A, B_term, spare)
            memcpy(B_term, spare, n * k * sizeof(double))
            product(n, n, dt / order, self.A, Q_term, spare)
            for i in range(n):
                for j in range(n):
                    Q_term[i * n + j] = spare[i * n + j] + spare[j * n + i]

        memcpy(F, E, n * n * sizeof(double))
        for i in range(n):
            F[i * n + i] += 1.0
        for _ in range(doublings):
            product(n, k, 1.0, F, B, spare)
            accumulate(n * k, spare, B)
            product(n, n, 1.0, F, Q, spare)
            for i in range(n):
                for j in range(n):
                    Q_term[i * n + j] = spare[j * n + i]
            product(n, n, 1.0, F, Q_term, spare)
            accumulate(n * n, spare, Q)
            product(n, n, 1.0, E, E, spare)
            product(n, n, 1.0, F, F, E_term)
            for i in range(n * n):
                E[i] = 2.0 * E[i] + spare[i]
                F[i] = E[i]
            for i in range(n):  # 1 + E cannot hold a mode that has decayed to almost nothing
                F[i * n + i] += 1.0
                if fabs(F[i * n + i]) < 0.5:
                    for j in range(n):
                        F[i * n + j] = E_term[i * n + j]

        for i in range(n):
            for j in range(n):
                out[i * self.stride + j] = F[j * n + i] if self.transposed else F[i * n + j]
                out[(n + i) * self.stride + j] = 0.5 * Q[i * n + j] + 0.5 * Q[j * n + i]
        memcpy(out + 2 * n * self.stride, B, n * k * sizeof(double))
