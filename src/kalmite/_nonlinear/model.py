"""The nonlinear model: two functions, or matrices, and the noise around them."""

import inspect
import math
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from kalmite import _storage
from kalmite._base.containers import count
from kalmite._base.inputs import MAX_SIZE, as_floats
from kalmite._model import Model
from kalmite._types import Array, Numbers
lazy from kalmite._nonlinear.series import Run, prepare_run
lazy from kalmite._trace.compiler import compile_function

type Half = Callable[..., Numbers] | Array
type Angles = int | Iterable[int] | None

_FIELDS = ("f", "h", "Q", "R", "x0", "P0", "F", "H", "state_angles", "reading_angles")
_LARGEST_INPUT = 4096


class NonlinearModel:
    """A model with Gaussian noise: ``x = f(x) + N(0, Q)``, ``z = h(x) + N(0, R)``.

    Parameters
    ----------
    f, h : callable or matrix
        How the state moves in one step, and what the sensors read. A function gets x as an array
        of its own, shape (n,), and any keywords given to the filter. A matrix is a linear half.
    Q, R : scalar, diagonal or matrix
        Variances of the process noise in one step, and of a measurement. They may be singular.
    x0, P0 : (n,), and scalar, diagonal or matrix
        The state before the first predict, and its variance.
    F, H : callable or matrix, optional
        The Jacobians of f and h, (n, n) and (m, n). They are found numerically if left out.
    state_angles, reading_angles : indices, optional
        The components of x and of z that are angles in radians, and wrap.

    Examples
    --------
    >>> import numpy as np
    >>> import kalmite as km
    >>> def radar(x):
    ...     return np.hypot(x[0], x[1]), np.arctan2(x[1], x[0])
    >>> model = km.NonlinearModel(
    ...     f=np.eye(2), h=radar, Q=0.1, R=[1.0, 1e-4], x0=[30, 40], P0=25.0, reading_angles=[1]
    ... )
    >>> km.ExtendedKalmanFilter(model).step([51.0, 0.93]).round(1)
    array([30.5, 40.8])
    """

    __slots__ = (*_FIELDS, "__weakref__", "_linear", "_m")

    f: Half
    h: Half
    Q: Array
    R: Array
    x0: Array
    P0: Array
    F: Half | None
    H: Half | None
    state_angles: tuple[int, ...]
    reading_angles: tuple[int, ...]
    _linear: Model  # the noise, the start and the linear halves; zeros stand in for the functions
    _m: int  # 0 if only the measurements will tell, because h is a function and R a scalar

    def __init__(
        self,
        f: Callable[..., Numbers] | Numbers,
        h: Callable[..., Numbers] | Numbers,
        Q: Numbers,
        R: Numbers,
        x0: Numbers,
        P0: Numbers,
        F: Callable[..., Numbers] | Numbers = None,
        H: Callable[..., Numbers] | Numbers = None,
        state_angles: Angles = (),
        reading_angles: Angles = (),
    ) -> None:
        for name, value in {"f": f, "h": h, "Q": Q, "R": R, "x0": x0, "P0": P0}.items():
            if value is None:
                raise ValueError(f"{name} is required in a NonlinearModel, got None")
        x0, R = as_floats(x0, "x0"), as_floats(R, "R")
        # A plain 0 is as many zeros as the other arguments call for.
        n = _side("x0", x0) or _side("f", f) or _side("Q", Q) or _side("P0", P0) or 1
        f = f if callable(f) else _matrix(f, "f", n, n)
        h = h if callable(h) else _matrix(h, "h", 0, n)
        m = _side("R", R) if callable(h) else len(h)
        linear = Model(
            np.zeros((n, n)) if callable(f) else f,
            np.zeros((m or 1, n)) if callable(h) else h,
            Q,
            R,
            x0=x0,
            P0=P0,
        )
        values = {
            "f": f,
            "h": h,
            "Q": linear.Q,
            "R": linear.R if m else linear.R.reshape(()),
            "x0": linear.x0,
            "P0": linear.P0,
            "F": _jacobian(F, "F", f, n, n),
            "H": _jacobian(H, "H", h, m, n),
            "state_angles": angle_indices(state_angles, "state_angles", n),
            "reading_angles": angle_indices(reading_angles, "reading_angles", m or MAX_SIZE),
            "_linear": linear,
            "_m": m,
        }
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def replace(self, **changes: Any) -> NonlinearModel:
        """A model with some arguments changed. A new f or h drops the old one's Jacobian."""
        if unknown := changes.keys() - _FIELDS:
            raise TypeError(f"replace takes {', '.join(_FIELDS)}; got {', '.join(sorted(unknown))}")
        dropped = dict.fromkeys(name.upper() for name in changes.keys() & {"f", "h"})
        model = object.__new__(type(self))
        NonlinearModel.__init__(model, **self._arguments() | dropped | changes)
        return model

    def compile(self, **shapes: int | tuple[int, ...]) -> NonlinearModel:
        """A model that runs f and h without Python, and has their exact Jacobians.

        The keywords give the shapes of the functions' inputs. One that is not named is a scalar,
        or has the shape of its default. Globals keep the values that they have now.

        Examples
        --------
        >>> import math
        >>> import kalmite as km
        >>> def distance(x, beacon):
        ...     return math.dist(x, beacon)
        >>> model = km.NonlinearModel([[1, 0], [0, 1]], distance, Q=0, R=1, x0=[3, 4], P0=1)
        >>> km.ExtendedKalmanFilter(model.compile(beacon=2)).step(7.0, beacon=[0, 0])
        array([3.6, 4.8])
        """
        taken = [keywords_of(self.f), keywords_of(self.h)]
        for key in shapes:
            if not any(key in half.names or half.others for half in taken):
                raise TypeError(f"compile got the shape of {key!r}, which neither f nor h takes")
        checked = {key: _input_shape(shape, key) for key, shape in shapes.items()}
        return self.replace(**{
            name: compile_function(half, name, self.x0, self.P0, checked, size)
            for name, half, size in [("f", self.f, len(self.x0)), ("h", self.h, self._m)]
            if callable(half)
        })  # fmt: skip

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a model never changes: use model.replace({name}=...) for a new one")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a model never changes: use model.replace({name}=...) for a new one")

    def __repr__(self) -> str:
        shown = (f"{name}={_shown(value)}" for name, value in self._arguments().items())
        return f"NonlinearModel({', '.join(shown)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _storage.pack(self, **self._arguments())

    def __setstate__(self, state: object) -> None:
        saved = _storage.unpack(self, state)
        NonlinearModel.__init__(self, **{name: saved[name] for name in _FIELDS})

    def _prepare_run(self, *arguments: Any) -> Run:
        """`prepare_run`, which the series' functions call. It is loaded on first use."""
        return prepare_run(self, *arguments)

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _FIELDS}


def require_nonlinear(model: object) -> NonlinearModel:
    """Return `model`, or say what was given in its place."""
    if not isinstance(model, NonlinearModel):
        hint = ": a linear Model goes to KalmanFilter" if isinstance(model, Model) else ""
        raise TypeError(f"model must be a kalmite.NonlinearModel, got {type(model).__name__}{hint}")
    return model


def refuse_noise(noise: object) -> None:
    """The refit of a bad start cannot help here: its tangents were taken on the wrong track."""
    if noise is not None:
        raise ValueError(
            "noise needs a linear Model: after a poor start it takes the errors of linearisation "
            "for outliers, and loses the track for good. Use gate=, which recovers"
        )


def angle_indices(angles: Any, name: str, size: int) -> tuple[int, ...]:
    """Return `angles` as distinct indices into `size` components."""
    if angles is None:
        return ()
    indices = set()
    for index in angles if np.iterable(angles) else [angles]:
        index = index[()] if isinstance(index, np.ndarray) else index
        if isinstance(index, bool) or not isinstance(index, int | np.integer):
            raise TypeError(f"{name} must hold indices, which are whole numbers, got {index!r}")
        if not 0 <= index < size:
            raise ValueError(f"{name} must hold indices from 0 to {size - 1}, got {index}")
        indices.add(int(index))
    return tuple(sorted(indices))


def _input_shape(shape: Any, name: str) -> tuple[int, ...]:
    sides = shape if isinstance(shape, tuple | list) else (shape,)
    checked = tuple(count(side, f"the shape of {name}", 1) for side in sides)
    if math.prod(checked) > _LARGEST_INPUT:
        raise ValueError(f"{name} has shape {checked}, but the limit is {_LARGEST_INPUT} entries")
    return checked


def _side(name: str, value: Any) -> int:
    """How many components a vector or a square matrix is for. 0 for a scalar or a function."""
    shape = () if callable(value) else as_floats(value, name).shape
    if 0 in shape or max(shape, default=0) > MAX_SIZE:
        raise ValueError(f"{name} must have from 1 to {MAX_SIZE} components, got shape {shape}")
    return max(shape, default=0)


def _matrix(value: Numbers, name: str, height: int, width: int) -> Array:
    """A read-only copy of a matrix whose height may be free (0). A vector is a row or a column."""
    given = as_floats(value, name)
    matrix = np.array(given.reshape(-1, 1) if given.ndim < 2 and width == 1 else given, ndmin=2)
    if matrix.shape != (height or len(matrix) or 1, width):
        raise ValueError(
            f"{name} must be a function or have shape ({height or 'm'}, {width}), as x0 has "
            f"{width} states, got {given.shape or 'a scalar'}"
        )
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} must be finite, got NaN or infinity")
    matrix.flags.writeable = False
    return matrix


def _jacobian(value: Any, name: str, half: Half, height: int, width: int) -> Half | None:
    if value is None:
        return None
    jacobian: Half = value if callable(value) else _matrix(value, name, height, width)
    if not callable(half) and (callable(jacobian) or not np.array_equal(jacobian, half)):
        raise ValueError(f"{name.lower()} is a matrix, and so its own Jacobian: leave {name} out")
    return jacobian


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= 36 else f"<shape {value.shape}>"
    return str(getattr(value, "__name__", value))


class Keywords(NamedTuple):
    """What a function takes besides x."""

    names: frozenset[str] = frozenset()
    others: bool = False  # it has **keywords, or does not say


def keywords_of(function: Any) -> Keywords:
    if not callable(function):
        return Keywords()
    # A lambda that is new on every call cannot afford `inspect.signature`.
    if type(function) is FunctionType and not vars(function):
        code = function.__code__
        first = min(code.co_argcount, max(1, code.co_posonlyargcount))
        names = code.co_varnames[first : code.co_argcount + code.co_kwonlyargcount]
        return Keywords(frozenset(names), bool(code.co_flags & inspect.CO_VARKEYWORDS))
    try:
        parameters = list(inspect.signature(function).parameters.values())[1:]
    except TypeError, ValueError:
        return Keywords(others=True)
    named = (p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return Keywords(frozenset(named), any(p.kind == p.VAR_KEYWORD for p in parameters))
