"""A form's arithmetic as lines of Python, with the model's numbers filled in."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from kalmite._model import Model
from kalmite._simple.gains import first_gain, unknown_states
from kalmite._simplify.recognise import Form
from kalmite._steady import natural_units, whitener
from kalmite._types import Array, Mask

_SPELLED_OUT = 6  # the most states or components that get a line each, in place of matrices
_GAIN_DIGITS = 12
_VAGUE = 1e8


class Names(NamedTuple):
    """What the lines call a block's states and components, one by one and as vectors."""

    states: list[str]
    components: list[str]
    x: str = "x"
    z: str = "z"
    suffix: str = ""  # keeps one block's own variables apart from another's


class Code(NamedTuple):
    setup: list[str]
    step: list[str]
    multiplications: int  # in a step, divisions included


def own_names(model: Model, form: Form) -> Names:
    """The names for a block that stands alone."""
    m, n = model.H.shape
    states = ["x"] if n == 1 and not needs_numpy(model, form) else [f"x[{i}]" for i in range(n)]
    if form.chain is not None:
        states = ["xva"[form.chain.order.index(i)] for i in range(n)]
    return Names(states, ["z"] if m == 1 else [f"z[{j}]" for j in range(m)])


def needs_numpy(model: Model, form: Form) -> bool:
    """Whether the lines are written with matrices."""
    return form.kind == "general" or max(model.H.shape) > _SPELLED_OUT


def unknown_in(model: Model, form: Form) -> Mask:
    """The states for which the first measurement has to stand in for x0."""
    if model.P0 is None and form.K is None:
        return np.full(len(model.F), True)
    has_prior = model.P0 is not None
    return unknown_states(model, model.steady_state() if has_prior and not form.is_exact else None)


def textbook_cost(model: Model) -> int:
    """The multiplications in a step of the dense filter, with the short form of P's update."""
    m, n = len(model.H), len(model.F)
    predict = 2 * n**3 + n * n + (0 if model.B is None else model.B.size)
    return predict + 2 * n * n * m + 2 * n * m * m + m**3 + 2 * n * m


def write(model: Model, form: Form, names: Names) -> Code:
    """The lines for one block."""
    unknown = unknown_in(model, form)
    gain = first_gain(model, unknown) if unknown.any() else np.zeros(model.H.T.shape)
    start = _start(model, form, names, unknown, gain)
    if needs_numpy(model, form):
        return _with_matrices(model, form, names, start, gain)

    order = list(range(len(start))) if form.chain is None else form.chain.order
    targets, start = [names.states[i] for i in order], [start[i] for i in order]
    step = [] if form.kind == "pass-through" else _predict(model, names)
    if form.K is None:
        h, count = model.H.item(), f"count{names.suffix}"
        earlier = (
            1.0 if gain.any() or model.P0 is None else model.R.item() / h / h / model.P0.item()
        )
        targets, start = [*targets, count], [*start, _number(earlier)]
        y = _sum([(1 / h, names.components[0]), (-1.0, targets[0])])
        step += [f"{count} += 1", f"{targets[0]} += ({y}) / {count}"]
    elif form.kind == "pass-through":
        step = [
            f"{state} = {_sum(zip(row, names.components, strict=True))}"
            for state, row in zip(names.states, form.K, strict=True)
        ]
    else:
        step += _update(model.H, form.K, names, order)
    if names.x == "x" and targets[0] == "x[0]":
        setup = [f"x = [{', '.join(start)}]"]
    elif names.suffix and set(start) == {"0.0"}:
        setup = []  # the whole of x starts as zeros
    else:
        setup = [f"{', '.join(targets)} = {', '.join(start)}"]
    cost = sum(line.count("*") + line.count("/") for line in step)
    return Code(setup, step or ["pass  # x never changes"], cost)


def _start(model: Model, form: Form, names: Names, unknown: Mask, gain: Array) -> list[str]:
    """Each state's first value: x0, or its value once a measurement has set the unknown ones."""
    n = len(model.F)
    prior, B = model.x0, np.zeros((n, 0))
    if form.K is not None and unknown.any() and not unknown.all():  # the others take their step
        prior = model.F @ prior
        if model.B is not None and form.chain is None:  # a tracker's first step ignores its control
            B = model.B
        gain = gain + form.K @ _complement(model.H, gain)
    kept = _complement(gain, model.H)
    sources = [*names.components, *_controls(B.shape[1]), ""]
    rows = np.column_stack([gain, kept @ B, kept @ prior])
    return [_sum(zip(row, sources, strict=True)) for row in rows]


def _complement(A: Array, B: Array) -> Array:
    """I - A B, with zeros where only rounding is left."""
    rest = np.eye(len(A)) - A @ B
    kept: Array = np.where(np.abs(rest) > 1e-14 * np.abs(A) @ np.abs(B), rest, 0.0)
    return kept


def _controls(count: int) -> list[str]:
    return ["u"] if count == 1 else [f"u[{k}]" for k in range(count)]


def _predict(model: Model, names: Names) -> list[str]:
    """x = F x + B u. A state moves once no other needs its old value; the rest move together."""
    n = len(model.F)
    rows = model.F if model.B is None else np.hstack([model.F, model.B])
    sources = names.states + _controls(rows.shape[1] - n)
    increments = rows - np.eye(*rows.shape)
    waiting, lines = [i for i in range(n) if increments[i].any()], []
    while free := [i for i in waiting if not any(rows[j, i] for j in waiting if j != i)]:
        i = free[0]
        waiting.remove(i)
        if rows[i, i] == 1:
            lines.append(_add(sources[i], zip(increments[i], sources, strict=True)))
        else:
            lines.append(f"{sources[i]} = {_sum(zip(rows[i], sources, strict=True))}")
    if waiting:
        lines.append(f"{', '.join(sources[i] for i in waiting)} = (")
        lines += [f"    {_sum(zip(rows[i], sources, strict=True))}," for i in waiting] + [")"]
    return lines


def _update(H: Array, K: Array, names: Names, order: list[int]) -> list[str]:
    """x += K (z - H x)."""
    used = np.flatnonzero(K.any(0))
    surprises = [
        _sum([(1.0, names.components[j]), *zip(-H[j], names.states, strict=True)]) for j in used
    ]
    if np.count_nonzero(K) == 1:
        ys, lines = [f"({surprises[0]})"], []
    else:
        ys = ["y"] if len(used) == 1 else [f"y{j}" for j in used]
        lines = [f"{y} = {surprise}" for y, surprise in zip(ys, surprises, strict=True)]
    return lines + [
        _add(names.states[i], zip(K[i, used], ys, strict=True), _GAIN_DIGITS)
        for i in order
        if K[i].any()
    ]


def _with_matrices(model: Model, form: Form, names: Names, start: list[str], gain: Array) -> Code:
    m, n = model.H.shape
    x, z = names.x, names.z
    F, B, H, K, P, Q, R = (letter + names.suffix for letter in "FBHKPQR")
    setup = [f"{x} = np.array([{', '.join(start)}])"]
    if form.kind == "pass-through" and form.K is not None:
        return Code(setup + _matrix(K, form.K), [f"{x} = {K} @ {z}"], n * m)

    step, cost = [f"{x} = {F} @ {x}"], n * n
    setup += _matrix(F, model.F)
    if model.B is not None:
        single = model.B.shape[1] == 1
        setup += _matrix(B, model.B[:, 0] if single else model.B)
        step[0] += f" + {B} {'*' if single else '@'} u"
        cost += model.B.size
    if form.kind == "dead-reckoning":
        return Code(setup, step, cost)

    setup += _matrix(H, model.H)
    correct = f"{x} += {K} @ ({z} - {H} @ {x})"
    if form.K is not None:
        return Code(setup + _matrix(K, form.K, _GAIN_DIGITS), [*step, correct], cost + 2 * n * m)

    setup += _matrix(Q, model.Q) + _matrix(R, model.R)
    if unknown_in(model, form).any():
        setup.append("# A huge variance stands for one that is infinite.")
    setup += _matrix(P, _first_covariance(model, gain))
    invert = "inv" if whitener(model.R).shape == (m, m) else "pinv"
    step += [
        f"{P} = {F} @ {P} @ {F}.T + {Q}",
        f"{K} = {P} @ {H}.T @ np.linalg.{invert}({H} @ {P} @ {H}.T + {R})",
        correct,
        f"{P} -= {K} @ ({H} @ {P})",
    ]
    return Code(setup, step, textbook_cost(model))


def _first_covariance(model: Model, gain: Array) -> Array:
    """P0, made finite, and after the measurement that sets the unknown states."""
    n = len(model.F)
    P0 = np.diag(np.full(n, np.inf)) if model.P0 is None else model.P0
    units = natural_units(model.F, model.H, model.Q, model.R)[0]
    L = np.eye(n) - gain @ model.H
    vague = np.where(np.isinf(P0), np.diag(_VAGUE * units**2), P0)
    P: Array = L @ vague @ L.T + gain @ model.R @ gain.T
    return P


def _matrix(name: str, values: Array, digits: int = 15) -> list[str]:
    def listed(row: Sequence[float]) -> str:
        return f"[{', '.join(_number(value, digits) for value in row)}]"

    if values.ndim == 1:
        return [f"{name} = np.array({listed(values.tolist())})"]
    rows = [listed(row) for row in values.tolist()]
    if len(line := f"{name} = np.array([{', '.join(rows)}])") <= 72:
        return [line]
    return [f"{name} = np.array([", *(f"    {row}," for row in rows), "])"]


def _add(target: str, terms: Iterable[tuple[float, str]], digits: int = 15) -> str:
    terms = [term for term in terms if term[0]]
    if all(factor < 0 for factor, _ in terms):
        return f"{target} -= {_sum([(-factor, name) for factor, name in terms], digits)}"
    return f"{target} += {_sum(sorted(terms, key=lambda term: term[0] < 0), digits)}"


def _sum(terms: Iterable[tuple[float, str]], digits: int = 15) -> str:
    """Factors times names, without the zeros and ones. A term with no name is a constant."""
    text = ""
    for factor, name in terms:
        if factor:
            size = f"{abs(factor):.{digits}g}" if name else _number(abs(factor), digits)
            text += " - " if factor < 0 else " + "
            text += size if not name else name if size == "1" else f"{size} * {name}"
    return text[3:] if text.startswith(" + ") else "-" + text[3:] if text else "0.0"


def _number(value: float, digits: int = 15) -> str:
    return repr(float(f"{value:.{digits}g}") + 0.0)
