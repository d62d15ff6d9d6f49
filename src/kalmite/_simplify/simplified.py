"""`simplify`, and the answer that it gives."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kalmite._blocks import Block, block_model, find_blocks
from kalmite._model import Model, require_model
from kalmite._online.linear import KalmanFilter
from kalmite._simple.forms import (
    AlphaBetaFilter,
    AlphaBetaGammaFilter,
    ExponentialFilter,
    ScalarKalmanFilter,
    SteadyStateFilter,
)
from kalmite._simplify.equations import (
    Code,
    Names,
    needs_numpy,
    own_names,
    textbook_cost,
    unknown_in,
    write,
)
from kalmite._simplify.recognise import Form, Kind, recognise
from kalmite._simplify.report import report, title
from kalmite._simplify.settling import settling_steps
from kalmite._types import Array, Mask


def simplify(model: Model) -> Simplified:
    """Find the cheapest filter that does what a model's Kalman filter does. Print the result.

    It reads only the matrices, so the states may be in any order, sign and units.

    Examples
    --------
    >>> import kalmite as km
    >>> simple = km.simplify(km.Model(F=1, H=1, Q=1, R=12))
    >>> simple.kind, simple.settles_after
    ('moving-average', 10)
    >>> print(simple.equations)
    x += 0.25 * (z - x)
    >>> simple.filter().run([8.0, 12.0])
    array([8., 9.])
    """
    m, n = require_model(model).H.shape
    whole, blocks = Block(np.arange(n), np.arange(m)), find_blocks(model)
    with np.errstate(all="ignore"):
        if len(blocks) == 1:
            return Simplified(model, whole, recognise(model, whole.states))
        useful = model.H.any(1) | (np.count_nonzero(model.R, axis=1) > 1)
        parts = []
        for states, components in blocks:
            block = Block(states, components[useful[components]])
            part = block_model(model, block)
            parts.append(Simplified(part, block, recognise(part, states)))
    reason = "Nothing in F, H, Q, R or P0 links these blocks, so each can be filtered alone."
    return Simplified(model, whole, Form("decoupled", reason, _joint_gain(model, parts)), parts)


def _joint_gain(model: Model, parts: list[Simplified]) -> Array | None:
    K = np.zeros(model.H.T.shape)
    for part in parts:
        if part.K is None:
            return None
        if part.readings:
            K[np.ix_(part.states, part.readings)] = part.K
    return K


class Simplified:
    """What `simplify` found. Printing it tells the whole story.

    Attributes
    ----------
    kind : str
        "pass-through", "dead-reckoning", "running-mean", "moving-average", "complementary",
        "scalar-steady-state", "alpha-beta", "alpha-beta-gamma", "constant-gain", "decoupled" or
        "general".
    reason : str
        Why it is of that kind.
    K : (n, m) or None
        The gain, if it is fixed.
    model : Model
        For a part, the model of that block alone.
    states, readings : tuple of int
        Where a part's states and components lie in the whole model's x and z.
    """

    def __init__(
        self, model: Model, block: Block, form: Form, parts: list[Simplified] | None = None
    ) -> None:
        self.model, self.reason, self.K = model, form.reason, form.K
        self.kind: Kind = form.kind
        self.states: tuple[int, ...] = tuple(block.states.tolist())
        self.readings: tuple[int, ...] = tuple(block.components.tolist())
        self._form, self._parts = form, parts
        if self.K is not None:
            self.K.flags.writeable = False

    @property
    def parts(self) -> tuple[Simplified, ...]:
        """One for each independent block."""
        return tuple(self._parts or [self])

    @property
    def settles_after(self) -> int | None:
        """The step, counted from 1, from which the full filter's gain stays within 1% of this one.

        It is 1 for a form that is exact, and None if the gain never settles.
        """
        return self._once(self._count_steps)

    def _count_steps(self) -> int | None:
        if self._parts:
            steps = [part.settles_after for part in self._parts]
            return None if None in steps else max(filter(None, steps))
        if self._form.is_exact:
            return None if self.kind == "general" else 1
        with np.errstate(all="ignore"):
            return settling_steps(self.model)

    @property
    def setup(self) -> str:
        """Lines of Python to run once. With no prior or a vague one, z is the first measurement."""
        return "\n".join(self._code.setup)

    @property
    def equations(self) -> str:
        """Lines of Python to run for each measurement z and control u. A lone one is a float."""
        return "\n".join(self._code.step)

    @property
    def multiplications(self) -> int:
        """How many multiplications and divisions `equations` makes."""
        return self._code.multiplications

    @property
    def full_multiplications(self) -> int:
        """How many a step of the textbook filter makes."""
        return textbook_cost(self.model)

    def filter(self) -> Any:
        """A fresh filter of the cheapest class that fits.

        With one component and at most one control, the scalar and alpha-beta kinds give a filter of
        floats. The others give a `SteadyStateFilter` if the gain is fixed, or a `KalmanFilter`.
        """
        model, K, chain = self.model, self.K, self._form.chain
        m, n = model.H.shape
        if m > 1 or (n > 1 and chain is None) or (model.B is not None and model.B.shape[1] > 1):
            if K is None:
                return KalmanFilter(model)
            return SteadyStateFilter._with_gain(model, K, self._unknown())
        unknown = self._starts_from_measurement()
        if chain is not None and K is not None:
            moves = unknown and not self._unknown().all()  # a first measurement skips the predict
            x0, *rates = chain.rates @ (model.F @ model.x0 if moves else model.x0)
            b = None if model.B is None else chain.rates @ model.B
            tracker: Any = AlphaBetaFilter if n == 2 else AlphaBetaGammaFilter
            return tracker(
                *chain.gains(K), chain.dt, None if unknown else x0, *rates, h=chain.h, b=b
            )
        terms = model.F.item(), model.H.item(), 1.0 if model.B is None else model.B.item()
        if K is not None:
            return ExponentialFilter(K.item(), None if unknown else model.x0.item(), *terms)
        start = model._arguments()
        return ScalarKalmanFilter(model.Q.item(), model.R.item(), start["x0"], start["P0"], *terms)

    def __str__(self) -> str:
        return report(self)

    def __repr__(self) -> str:
        return f"<{title(self)}; print it for more>"

    def _once[T](self, method: Callable[[], T]) -> T:
        """A method's first result. `cached_property` takes a lock, which a fork may leave held."""
        results: dict[str, T] = vars(self).setdefault("_results", {})
        if method.__name__ not in results:
            results[method.__name__] = method()
        return results[method.__name__]

    def _unknown(self) -> Mask:
        return self._once(self._find_unknown)

    def _find_unknown(self) -> Mask:
        if not self._parts:
            return unknown_in(self.model, self._form)
        unknown = np.full(len(self.model.F), False)
        for part in self._parts:
            unknown[list(part.states)] = part._unknown()
        return unknown

    def _starts_from_measurement(self) -> bool:
        return bool(self.model.H.any() and self._unknown().any())

    def _parameters(self) -> dict[str, float]:
        """The few numbers that define the form, if it is one that has them."""
        chain = self._form.chain
        if self.K is None or self._form.is_exact:
            return {}
        if chain is not None:
            gains = zip(("alpha", "beta", "gamma"), chain.gains(self.K), strict=False)
            return dict(gains, dt=chain.dt)
        return {"gain": self.K.item()} if self.K.size == 1 else {}

    @property
    def _code(self) -> Code:
        return self._once(self._write)

    def _write(self) -> Code:
        with_numpy = any(needs_numpy(part.model, part._form) for part in self.parts)
        setup, step, cost = ["import numpy as np", ""] * with_numpy, [], 0
        if not self._parts:
            code = write(self.model, self._form, own_names(self.model, self._form))
            return code._replace(setup=setup + code.setup)
        m, n = self.model.H.shape
        setup.append(f"x = np.zeros({n})" if with_numpy else f"x = [0.0] * {n}")
        from_measurement = self._starts_from_measurement()
        for index, part in enumerate(self._parts):
            components = ["z" if m == 1 else f"z[{j}]" for j in part.readings] or ["z"]
            names = Names(
                [f"x[{i}]" for i in part.states],
                components,
                f"x[{list(part.states)}]",
                "z" if m == 1 else f"np.take(z, {list(part.readings)})",
                str(index),
            )
            code = write(part.model, part._form, names)
            setup += code.setup
            if from_measurement and not part._unknown().any():
                setup += code.step  # the first measurement is its first step
            step += ["", f"# {part.kind}", *code.step]
            cost += code.multiplications
        return Code(setup, step[1:], cost)
