"""The tape: a function as a list of steps on registers, and the loop that runs it."""

cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_Check
from libc cimport math
from libc.string cimport memcpy, memset

from kalmite._base.inputs cimport LARGEST, data_of, floats, new_array
from kalmite._base.memory cimport allocate, release

from inspect import Parameter, Signature
from math import prod

import numpy as np

from kalmite._base.inputs import as_floats

cnp.import_array()

cdef enum:
    ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE, FABS, SQRT, COPYSIGN, LESS, LESS_EQUAL, EQUAL, SELECT
    SEARCH, TAKE, FIRST_CALL

ctypedef double (*Unary)(double) noexcept nogil
ctypedef double (*Binary)(double, double) noexcept nogil

cdef enum:
    UNARIES = 21

cdef Unary[UNARIES] UNARY = [
    math.sin, math.cos, math.tan, math.asin, math.acos, math.atan, math.sinh, math.cosh, math.tanh,
    math.asinh, math.acosh, math.atanh, math.exp, math.expm1, math.log, math.log1p, math.cbrt,
    math.erf, math.erfc, math.floor, math.rint,
]
cdef Binary[5] BINARY = [math.atan2, math.pow, math.fmod, math.remainder, modulo]

# The operations above, in their order, by the names of NumPy's ufuncs. Pickles hold these names.
OPERATIONS = tuple("""
    add subtract multiply divide negative fabs sqrt copysign less less_equal equal select
    search take
    sin cos tan arcsin arccos arctan sinh cosh tanh
    arcsinh arccosh arctanh exp expm1 log log1p cbrt
    erf erfc floor rint
    arctan2 power fmod nearest_remainder remainder
""".split())


cdef double modulo(double a, double b) noexcept nogil:
    """Python's a % b, which has the sign of b."""
    if 0.0 <= a < b:
        return a
    cdef double rest = math.fmod(a, b)
    return math.copysign(0.0, b) if rest == 0.0 else rest + b if (rest < 0.0) != (b < 0.0) else rest


cdef inline int search(double x, const double *table, int last) noexcept nogil:
    """The index of the last entry of a rising table that is at most x, or else 0."""
    cdef int middle
    cdef int first = 0
    while first < last:
        middle = (first + last + 1) // 2
        if table[middle] <= x:
            first = middle
        else:
            last = middle - 1
    return first


cdef inline void run_steps(int operation, int count, const int *o, const double *r,
                           double *out) noexcept nogil:
    """out[k] = operation(the registers of r that the k-th three of o name), for `count` steps."""
    cdef Py_ssize_t k
    cdef double index
    if operation == MULTIPLY:
        for k in range(count):
            out[k] = r[o[3 * k]] * r[o[3 * k + 1]]
    elif operation == ADD:
        for k in range(count):
            out[k] = r[o[3 * k]] + r[o[3 * k + 1]]
    elif operation == SUBTRACT:
        for k in range(count):
            out[k] = r[o[3 * k]] - r[o[3 * k + 1]]
    elif operation == DIVIDE:
        for k in range(count):
            out[k] = r[o[3 * k]] / r[o[3 * k + 1]]
    elif operation == NEGATIVE:
        for k in range(count):
            out[k] = -r[o[3 * k]]
    elif operation == FABS:
        for k in range(count):
            out[k] = math.fabs(r[o[3 * k]])
    elif operation == SQRT:
        for k in range(count):
            out[k] = math.sqrt(r[o[3 * k]])
    elif operation == COPYSIGN:
        for k in range(count):
            out[k] = math.copysign(r[o[3 * k]], r[o[3 * k + 1]])
    elif operation == LESS:
        for k in range(count):
            out[k] = r[o[3 * k]] < r[o[3 * k + 1]]
    elif operation == LESS_EQUAL:
        for k in range(count):
            out[k] = r[o[3 * k]] <= r[o[3 * k + 1]]
    elif operation == EQUAL:
        for k in range(count):
            out[k] = r[o[3 * k]] == r[o[3 * k + 1]]
    elif operation == SELECT:
        for k in range(count):
            out[k] = r[o[3 * k + 1 + (r[o[3 * k]] == 0.0)]]
    elif operation == SEARCH:  # the second and third operands are a table's first and last entries
        for k in range(count):
            out[k] = search(r[o[3 * k]], r + o[3 * k + 1], o[3 * k + 2] - o[3 * k + 1])
    elif operation == TAKE:
        for k in range(count):
            index = r[o[3 * k]]
            out[k] = (r[o[3 * k + 1] + <int>index] if 0.0 <= index <= o[3 * k + 2] - o[3 * k + 1]
                      else math.NAN)
    elif operation < FIRST_CALL + UNARIES:
        for k in range(count):
            out[k] = UNARY[operation - FIRST_CALL](r[o[3 * k]])
    else:
        for k in range(count):
            out[k] = BINARY[operation - FIRST_CALL - UNARIES](r[o[3 * k]], r[o[3 * k + 1]])


cdef int require(bint holds, str what) except -1:
    if not holds:
        raise ValueError(f"the pickled state is damaged: {what}")
    return 0


cdef object own_copy(array, dtype, int ndim):
    require(type(array) is np.ndarray and array.dtype.name == dtype and array.ndim == ndim,
            "a tape holds something other than its arrays")
    return np.array(array, dtype, order="C")


@cython.final
cdef class Tape:
    """Steps that each fill the next register from earlier ones. It never changes.

    The registers begin with the inputs and the constants. `runs` has the name and the length of
    each run of one operation, and `operands` three registers for each step. All are checked here,
    so that no pickle can make `run` read or write out of bounds.
    """

    def __cinit__(self, inputs, constants, runs, operands, outputs):
        self.constants = own_copy(constants, "float64", 1)
        operands, outputs = own_copy(operands, "int32", 2), own_copy(outputs, "int32", 1)
        require(type(inputs) is int and 0 < inputs < 2**24, "a tape has no inputs")
        runs = list(runs)
        require(all([name in OPERATIONS and type(k) is int and k > 0 for name, k in runs])
                and (sum([count for _, count in runs]), 3) == operands.shape,
                "a tape's operations do not fit its steps")
        self.inputs, self.first = inputs, inputs + len(constants)
        self.size = self.first + len(operands)
        require(((0 <= operands) & (operands < np.arange(self.first, self.size)[:, None])).all()
                and ((0 <= outputs) & (outputs < self.size)).all(),
                "a tape reads a register that it has not filled")
        runs = np.array([(OPERATIONS.index(name), count) for name, count in runs], np.int32)
        self.arrays = runs, operands, outputs
        self.run_count, self.output_count = len(runs), len(outputs)
        self.runs, self.operands = <int *>data_of(runs), <int *>data_of(operands)
        self.outputs = <int *>data_of(outputs)

    def __reduce__(self):
        runs, operands, outputs = self.arrays
        named = [(OPERATIONS[operation], count) for operation, count in runs.tolist()]
        return Tape, (self.inputs, self.constants.copy(), named, operands.copy(), outputs.copy())

    def __len__(self):
        return len(self.arrays[1])

    cdef double *new_registers(self) except NULL:
        """With the constants in place, for `release`."""
        cdef double *registers = allocate(self.size)
        memcpy(registers + self.inputs, data_of(self.constants), self.constants.nbytes)
        return registers

    cdef void run(self, double *registers) noexcept nogil:
        cdef int k, count
        cdef const int *operands = self.operands
        cdef double *out = registers + self.first
        for k in range(self.run_count):
            count = self.runs[2 * k + 1]
            run_steps(self.runs[2 * k], count, operands, registers, out)
            operands += 3 * count
            out += count


@cython.final
cdef class CompiledFunction:
    """A function of x and keyword inputs, as tapes for its value and its Jacobian.

    The tapes' inputs are x, its deviations, and then the entries of each input in turn.
    """

    def __cinit__(self, str name not None, int n, inputs, Tape values not None,
                  Tape tangent not None, places, failures, frozen):
        self.name, self.n, self.m = name, n, values.output_count - 1
        self.values, self.tangent = values, tangent
        self.place_array = own_copy(places, "int32", 1)
        self.failures, self.places = tuple(map(str, failures)), <int *>data_of(self.place_array)
        require(0 < n <= LARGEST and 0 < self.m <= LARGEST, "a function has too many components")
        require(tangent.output_count == self.m + 2 + len(places)
                and ((0 <= places) & (places < self.m * n)).all(), "a Jacobian does not fit")
        self.inputs, self.frozen, size = (), tuple(map(str, frozen)), 2 * n
        for key, shape, default in inputs:
            require(all([type(side) is int and side > 0 for side in shape]), "an input has no size")
            if default is not None:
                default = own_copy(default, "float64", len(shape))
                default.flags.writeable = False
            self.inputs += ((str(key), tuple(shape), default),)
            size += prod(shape)
        require(size == values.inputs == tangent.inputs, "the inputs do not fit their tapes")
        self.sizes = tuple([prod(shape) for _, shape, _ in self.inputs])
        operands = tangent.arrays[1]
        self.has_guards = ((n <= operands) & (operands < 2 * n)).any()

    def __reduce__(self):
        """Pickles hold this class and `Tape` by name, so both must stay in this module."""
        return CompiledFunction, (self.name, self.n, self.inputs, self.values, self.tangent,
                                  self.place_array.copy(), self.failures, self.frozen)

    def __call__(self, x, /, **inputs):
        """The value at x."""
        cdef Evaluator evaluator = Evaluator(self, self.n)
        x, value = np.ravel(as_floats(x, "x")), new_array(1, self.m, 0)
        if len(x) != self.n:
            raise ValueError(f"x must have shape ({self.n},), got {x.shape}")
        if unknown := inputs.keys() - self.__signature__.parameters.keys():
            raise TypeError(f"{self.name} takes no keyword {min(unknown)!r}")
        evaluator.bind(inputs)
        evaluator.evaluate(data_of(x), data_of(value))
        return value

    @property
    def __signature__(self):
        keywords = [
            Parameter(key, Parameter.KEYWORD_ONLY, default=Parameter.empty if it is None else it)
            for key, _, it in self.inputs
        ] + [Parameter(key, Parameter.KEYWORD_ONLY, default=None) for key in self.frozen]
        return Signature([Parameter("_x", Parameter.POSITIONAL_ONLY), *keywords])

    def __repr__(self):
        return f"<compiled {self.name}>"


@cython.final
cdef class Evaluator:
    """One user's registers for a compiled function of n states. `bind` comes first."""

    def __cinit__(self, CompiledFunction function not None, int n):
        if n != function.n:
            raise ValueError(f"{function.name} was compiled for {function.n} states, not {n}")
        self.function, self.for_values = function, function.values.new_registers()
        self.for_tangent = function.tangent.new_registers()

    def __dealloc__(self):
        release(self.for_values)
        release(self.for_tangent)

    cdef int bind(self, dict arguments) except -1:
        """Copy the inputs from the keywords, which may be None and may hold others too."""
        cdef Py_ssize_t i, k, size
        cdef const double *entries
        cdef double number
        cdef Py_ssize_t place = 2 * self.function.n
        for key in self.function.frozen:
            if arguments is not None and key in arguments:
                raise TypeError(
                    f"{self.function.name} was compiled with {key} fixed at its default: to pass "
                    f"numbers for it, give compile its shape, such as {key}=() for a scalar"
                )
        for k in range(len(self.function.inputs)):
            key, shape, value = <tuple>self.function.inputs[k]
            size = self.function.sizes[k]
            value = floats(value if arguments is None else arguments.get(key, value), key)
            if value is None:
                raise TypeError(f"{self.function.name} needs numbers for its input {key!r}")
            if not fits(value, shape, size):
                raise ValueError(
                    f"{key} must have shape {shape}, got {np.shape(value)}: give compile the shape "
                    f"of each input that is not a scalar"
                )
            if PyFloat_Check(value):
                number = value
                entries = &number
            else:
                entries = data_of(value)
            for i in range(size):
                self.for_values[place + i] = self.for_tangent[place + i] = entries[i]
            place += size
        return 0

    cdef int evaluate(self, const double *x, double *value) except -1:
        cdef int i
        cdef double *registers = self.for_values
        cdef const int *outputs = self.function.values.outputs
        for i in range(self.function.n):
            registers[i] = x[i]
        self.function.values.run(registers)
        cdef double failure = registers[outputs[0]]
        if failure:
            require(1 <= failure <= len(self.function.failures), "a failure has no message")
            point = [x[i] for i in range(self.function.n)]
            raise ValueError(f"{self.function.name} at x = {point} "
                             f"{self.function.failures[<int>failure - 1]}")
        for i in range(self.function.m):
            value[i] = registers[outputs[1 + i]]
        return 0

    cdef bint linearize(self, const double *x, const double *deviations, double *value,
                        double *jacobian) noexcept nogil:
        """The value and the m by n Jacobian. False if the function fails or hides a slope."""
        cdef int i
        cdef int n = self.function.n
        cdef int m = self.function.m
        cdef double *registers = self.for_tangent
        cdef const int *outputs = self.function.tangent.outputs
        cdef const int *places = self.function.places
        for i in range(n):
            registers[i], registers[n + i] = x[i], deviations[i]
        self.function.tangent.run(registers)
        for i in range(m):
            value[i] = registers[outputs[1 + i]]
        memset(jacobian, 0, m * n * sizeof(double))
        for i in range(self.function.tangent.output_count - m - 2):
            jacobian[places[i]] = registers[outputs[m + 2 + i]]
        return registers[outputs[0]] == 0.0 and registers[outputs[m + 1]] == 0.0


cdef inline bint fits(value, tuple shape, Py_ssize_t size) except -1:
    """Whether what `floats` has made has this shape. A vector may come as a row or a column."""
    if PyFloat_Check(value):
        return size == 1
    if cnp.PyArray_SIZE(<cnp.ndarray>value) != size:
        return False
    if len(shape) > 1:
        return value.shape == shape
    return cnp.PyArray_NDIM(<cnp.ndarray>value) < 2 or size in value.shape
