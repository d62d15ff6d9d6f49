"""The C of a full Kalman filter: a model's blocks and constants, around kalmite.h's kernels."""

from string import Template
from typing import Any, NamedTuple

import numpy as np

from kalmite._blocks import Block, find_blocks
from kalmite._export import templates
from kalmite._export.c_text import Precision, folded, table
from kalmite._model import Model
from kalmite._types import Array

# Up to this many multiplications are straight-line code. More would cost too much flash.
_FLAT_LIMIT = 320


class Group(NamedTuple):
    """Blocks with equal matrices. F, Q and B hold their coefficients by rising power of dt."""

    F: Array
    Q: Array
    B: Array
    H: Array
    R: Array
    blocks: list[Block]

    def multiplications(self) -> float:
        """About how many one block needs in a step. Loops past 12 turns are never flat."""
        m, n = self.H.shape
        if max(n, m, self.B.shape[2]) > 12:
            return np.inf
        F_terms, H_terms = np.count_nonzero(self.F.any(axis=0)), np.count_nonzero(self.H)
        return float(n * (1.5 * (F_terms + m * n) + 2 * H_terms) + 2 * n)

    def is_correlated(self) -> bool:
        return not _is_diagonal(self.R)


def full_filter(model: Model, name: str, precision: Precision, variable_dt: bool) -> str:
    """The filter's type, `name_init` and `name_run_`."""
    groups = _groups(model, precision, variable_dt)
    (m, n), real, controls = model.H.shape, precision.c, groups[0].B.shape[2]
    sizes = [group.H.shape[1] for group in groups for _ in group.blocks]
    flat = sum(group.multiplications() for group in groups) <= _FLAT_LIMIT
    unrolled = sum(group.multiplications() * len(group.blocks) for group in groups) <= _FLAT_LIMIT
    inputs = {"z": f"const {real} *z"}
    inputs |= {"u": f"const {real} *u"} if controls else {}
    inputs |= {"dt": f"{real} dt"} if variable_dt else {}
    words = {
        "name": name,
        "real": real,
        "n": n,
        "m": m,
        "controls": f"predict ? {controls} : 0" if controls else 0,
        "u": "u" if controls else "NULL",
        "inputs": ", ".join(inputs.values()),
        "arguments": ", ".join(inputs),
        "style": "flat" if flat else "sized",
        "unroll": "KALMITE_UNROLL " * flat,
        "unroll_blocks": "KALMITE_UNROLL " * unrolled,
        "groups": len(groups),
        "most_n": max(sizes),
        "most_m": max(max(len(group.H) for group in groups), 1),
        "memory": sum(map(_memory, sizes)),
        "tried": sum(size * (size + 2) for size in sizes),
        "beliefs": sum(size * (size + 1) + _memory(size) for size in sizes),
        **_transition(groups, precision, 8 if variable_dt else 4),
    }
    features = {
        "dt": variable_dt,
        "correlated": any(group.is_correlated() for group in groups),
        "x0": bool(model.x0.any()),
        "full_P0": not _is_diagonal(model.P0),
    }

    def fill(template: str, *, flat: bool = False, **more: Any) -> str:
        return Template(templates.select(template, flat=flat, **features)).substitute(words | more)

    words |= {"redo": fill(templates.REDO).rstrip(), "run": fill(templates.RUN).rstrip()}
    tables, variance = _start(model, name, precision)
    init = tables + "\n" * bool(tables) + fill(templates.INIT, variance=variance)
    code = [fill(templates.FILTER), init, fill(templates.TRANSITION)]
    if len(sizes) == 1:
        code.append(precision.table(f"{name}_H_", model.H) + precision.table(f"{name}_R_", model.R))
        return "\n".join([*code, fill(templates.WHOLE)])
    code += [fill(templates.GROUP), _group_tables(groups, name, precision)]
    code.append(fill(templates.MOVES, storage="KALMITE_SHARED", how="", unroll=""))
    if flat:
        code.append(fill(templates.MOVES, flat=True, storage="KALMITE_INLINE", how="flat_"))
    starts = np.cumsum([0, *(len(g.blocks) * len(g.F[0]) * (len(g.F[0]) + 2) for g in groups)])
    places = [f"&{name}_groups_[{i}], tried + {at}" for i, at in enumerate(starts[:-1])]
    tries = (f"{name}_try_(kf, {place}, &whole)" for place in places)
    keeps = (f"            {name}_keep_(kf, {place});\n" for place in places)
    how = "flat_" * flat
    last = fill(
        templates.SPLIT, how=how, tries=" &&\n            ".join(tries), keeps="".join(keeps)
    )
    return "\n".join([*code, last])


def _groups(model: Model, precision: Precision, variable_dt: bool) -> list[Group]:
    if variable_dt:
        F, Q, B = _polynomials(model)
    else:
        B = np.zeros((len(model.F), 0)) if model.B is None else model.B
        F, Q, B = model.F[None], model.Q[None], B[None]
    for letter, values in zip("FQBHR", (F, Q, B, model.H, model.R), strict=True):
        precision.require(values, letter)
    groups: dict[object, Group] = {}
    for block in find_blocks(model, any_dt=variable_dt):
        states, components = block
        matrices = (
            F[:, states][:, :, states],
            Q[:, states][:, :, states],
            B[:, states],
            model.H[components][:, states],
            model.R[components][:, components],
        )
        key = tuple((matrix.shape, matrix.tobytes()) for matrix in matrices)
        groups.setdefault(key, Group(*matrices, [])).blocks.append(block)
    return list(groups.values())


def _polynomials(model: Model) -> tuple[Array, Array, Array]:
    if model._timing is None:
        raise ValueError(
            "variable_dt needs a model that knows its dynamics in time: make it with "
            "Model.continuous, random_walk, constant_velocity or constant_acceleration, "
            "and do not replace its F, Q or B"
        )
    if (polynomials := model._timing.polynomials()) is None:
        raise ValueError(
            "variable_dt needs F, Q and B to be short polynomials in dt, but this model's A is "
            "not nilpotent (no lowest power of it is zero). Export it for a fixed dt, or compute F "
            "and Q yourself and step with kalmite.h"
        )
    return polynomials


def _memory(n: int) -> int:
    """KALMITE_MEMORY(n)."""
    return n * (n + 4) + n * (n + 3) // 2


def _is_diagonal(C: Any) -> bool:
    return not np.tril(C, -1).any()


def _start(model: Model, name: str, precision: Precision) -> tuple[str, str]:
    """The tables that x0 and P0 need, and the C for variance i if P0 is diagonal."""
    assert model.P0 is not None
    precision.require(model.P0, "P0")
    x0 = precision.table(f"{name}_x0_", model.x0) if model.x0.any() else ""
    P0 = model.P0.diagonal() if _is_diagonal(model.P0) else model.P0
    if (P0.flat[0] == P0).all() and P0.ndim == 1:
        return x0, precision.number(P0[0])
    return x0 + precision.table(f"{name}_P0_", P0), f"{name}_P0_[i]"


def _transition(groups: list[Group], precision: Precision, indent: int) -> dict[str, object]:
    """F, Q and B of each group in turn, as the entries of one array."""
    rows, length = "", 0
    for number, group in enumerate(groups):
        for letter, powers in zip("FQB", group[:3], strict=True):
            if powers.size:
                rows += f"{' ' * indent}/* {letter}{f' of group {number}' * (len(groups) > 1)} */\n"
                length += powers[0].size
                for row in powers.transpose(1, 2, 0):
                    entries = (_polynomial(entry, letter == "Q", precision) for entry in row)
                    rows += folded(", ".join(entries) + ",", indent)
    return {"rows": rows, "length": length}


def _polynomial(coefficients: Array, is_noise: bool, precision: Precision) -> str:
    """A polynomial in dt, by Horner's rule."""
    *lower, highest = coefficients[: 1 + max(coefficients.nonzero()[0], default=0)]
    text = precision.number(highest)
    for coefficient in reversed(lower):
        text = "dt" if text == precision.number(1) else f"{text} * dt"
        if coefficient:
            text = f"({text} + {precision.number(coefficient)})"
    if is_noise and len(coefficients) > 1 and coefficients[0]:
        return f"dt > 0 ? {text} : 0"  # noise that is drawn once a step is not drawn in no time
    return text


def _group_tables(groups: list[Group], name: str, precision: Precision) -> str:
    tables, rows, transition, memory = [], "", 0, 0
    for number, group in enumerate(groups):
        (m, n), copies = group.H.shape, len(group.blocks)
        names = [f"{name}_{what}{number}_" for what in ("states", "components", "H", "R")]
        states, components = zip(*group.blocks, strict=True)
        text = table("int", names[0], (copies, n), (map(str, each) for each in states))
        if m:
            text += table("int", names[1], (copies, m), (map(str, each) for each in components))
            text += precision.table(names[2], group.H) + precision.table(names[3], group.R)
        else:
            names[1:] = ["NULL"] * 3
        tables.append(text)
        fields = [copies, n, m, int(group.is_correlated()), transition, memory, *names]
        rows += folded(f"{{{', '.join(map(str, fields))}}},")
        transition += n * (2 * n + group.B.shape[2])
        memory += copies * _memory(n)
    head = f"static const {name}_group_ {name}_groups_[{len(groups)}]"
    return "\n".join([*tables, f"{head} = {{\n{rows}}};\n"])
