"""The C of a constant-gain filter: its equations, with the numbers in."""

from string import Template

import numpy as np

from kalmite._blocks import lowest_linked
from kalmite._export.c_text import Precision, folded
from kalmite._model import Model
from kalmite._simple.gains import first_gain, unknown_states
from kalmite._steady import SteadyState
from kalmite._types import Array

# A dense matrix with more entries than this is a table and a loop, which takes less flash.
_LONGEST_SUMS = 256

_FILTER = Template("""\
typedef struct ${name}_filter {
    $real x[$n];
${flags}} ${name}_filter;

$tables
KALMITE_FUNCTION void ${name}_init(${name}_filter *kf)
{
    kalmite_copy_$real($n, ${name}_x0_, kf->x);
${set_flags}}

/* Why a step has left x not finite. */
KALMITE_APART kalmite_status ${name}_blame_(const ${name}_filter *kf, $inputs)
{
    for (int i = 0; z && i < $m; i++) {
        if (KALMITE_IS_PRESENT(z[i]) && !kalmite_is_finite_$real(1, z + i)) {
            return KALMITE_BAD_READING;
        }
    }
${blame_u}    return kalmite_is_finite_$real($n, kf->x) ? KALMITE_OVERFLOW : KALMITE_BAD_STATE;
}

KALMITE_INLINE kalmite_status ${name}_run_(${name}_filter *kf, int predict, int update,
    $inputs)
{
    $real x[$n], y[$m], zero = 0;
    if (predict) { /* x = $transition */
$predict    } else {
        kalmite_copy_sized_$real($n, kf->x, x);
    }
    if (update) { /* x += K (z - H x), where a missing component corrects nothing */
$start$expect$correct    }
$unused    KALMITE_UNROLL_ROW for (int i = 0; i < $n; i++) {
        zero += 0 * x[i];
    }
    if (zero != zero) {
        return ${name}_blame_(kf, $arguments);
    }
    kalmite_copy_sized_$real($n, x, kf->x);
${clear_flags}    return KALMITE_OK;
}
""")

_INNOVATIONS = Template("""\
        for (int i = 0; i < $m; i++) {
            y[i] = KALMITE_IS_PRESENT(z[i]) ? z[i] - y[i] : 0;
        }
""")

_BLAME_U = Template("""\
    if (u && !kalmite_is_finite_$real($controls, u)) {
        return KALMITE_BAD_INPUT;
    }
""")


def steady_filter(model: Model, name: str, precision: Precision) -> str:
    """The filter's type, `name_init` and `name_run_`."""
    steady = model.steady_state()
    (m, n), real, K = model.H.shape, precision.c, _gain(steady, precision)
    tables = [precision.table(f"{name}_x0_", model.x0)]

    def product(out: str, add: bool, letter: str, matrix: Array, vector: str) -> str:
        """The statements of out = matrix vector, or of out += matrix vector."""
        precision.require(matrix, letter)
        height, width = matrix.shape
        if _is_long(matrix):
            tables.append(precision.table(f"{name}_{letter}_", matrix))
            start = "" if add else folded(f"kalmite_clear_{real}({height}, {out});", 8)
            arguments = f"{height}, {width}, {name}_{letter}_, {vector}, {out}"
            return start + folded(f"kalmite_control_sized_{real}({arguments});", 8)
        lines = ""
        for i, row in enumerate(matrix):
            terms = [(row[j], f"{vector}[{j}]") for j in row.nonzero()[0]]
            if terms or not add:
                total = precision.sum([(float(add), f"{out}[{i}]"), *terms])
                lines += folded(f"{out}[{i}] = {total};", 8)
        return lines

    predict, blame_u = product("x", False, "F", model.F, "kf->x"), ""
    unused = ""
    if model.B is not None:
        predict += product("x", True, "B", model.B, "u")
        blame_u = _BLAME_U.substitute(real=real, controls=model.B.shape[1])
        for j in np.flatnonzero(~model.B.any(axis=0)):  # it never reaches x, but must be finite
            unused += folded(f"zero += predict ? 0 * u[{j}] : 0;")
    expect = product("y", False, "H", model.H, "x")
    if _is_long(K):
        correct = _INNOVATIONS.substitute(m=m) + product("x", True, "K", K, "y")
    else:
        precision.require(K, "K")
        correct = "".join(_correction(j, gains, precision) for j, gains in enumerate(K.T))
    vectors = "z" if model.B is None else "zu"
    return _FILTER.substitute(
        name=name,
        real=real,
        n=n,
        m=m,
        tables="".join(tables),
        inputs=", ".join(f"const {real} *{vector}" for vector in vectors),
        arguments=", ".join(vectors),
        transition="F x" if model.B is None else "F x + B u",
        predict=predict,
        expect=expect,
        correct=correct,
        unused=unused,
        blame_u=blame_u,
        **_start(model, steady, precision),
    )


def _start(model: Model, steady: SteadyState, precision: Precision) -> dict[str, str]:
    """The C by which first measurements set the states whose prior is vague, as in Python.

    States that share components are set together, once all of those come in one update.
    """
    code = dict.fromkeys(("flags", "set_flags", "start", "clear_flags"), "")
    if not (unknown := unknown_states(model, steady)).any():
        return code
    gain = first_gain(model, unknown)
    precision.require(gain, "the first gain")
    labels = lowest_linked((gain != 0) @ (gain != 0).T)
    groups = [np.flatnonzero(labels == label) for label in np.unique(labels[gain.any(1)])]
    code["flags"] = f"    unsigned char waiting_[{len(groups)}]; /* for a first measurement */\n"
    for k, states in enumerate(groups):
        components = np.flatnonzero(gain[states].any(0))
        due = " && ".join(
            [f"kf->waiting_[{k}]", *(f"KALMITE_IS_PRESENT(z[{j}])" for j in components)]
        )
        sums = {
            f"y[{j}] =": [(1.0, f"z[{j}]"), *((-h, f"x[{i}]") for i, h in enumerate(model.H[j]))]
            for j in components
        }
        sums |= {f"x[{i}] +=": [(gain[i, j], f"y[{j}]") for j in components] for i in states}
        body = "".join(folded(f"{to} {precision.sum(terms)};", 12) for to, terms in sums.items())
        code["set_flags"] += f"    kf->waiting_[{k}] = 1;\n"
        code["start"] += folded(f"if ({due}) {{", 8) + body + "        }\n"
        code["clear_flags"] += folded(f"if (update && {due}) {{")
        code["clear_flags"] += f"        kf->waiting_[{k}] = 0;\n    }}\n"
    return code


def _gain(steady: SteadyState, precision: Precision) -> Array:
    """The steady gain, without entries that move x by far less than its rounding error."""
    moves = np.abs(steady.K) * np.sqrt(steady.S.diagonal())
    noise = np.finfo(precision.dtype).eps ** 2 * moves.max(axis=1, keepdims=True)
    return np.where(moves < noise, 0.0, steady.K)


def _is_long(matrix: Array) -> bool:
    return bool(np.count_nonzero(matrix) > max(_LONGEST_SUMS, matrix.size / 4))


def _correction(j: int, gains: Array, precision: Precision) -> str:
    """What component j does to x. With no gain at all, it must be finite all the same."""
    lines = [f"x[{i}] += {precision.sum([(gains[i], f'y[{j}]')])};" for i in gains.nonzero()[0]]
    body = [f"y[{j}] = z[{j}] - y[{j}];", *(lines or [f"zero += 0 * y[{j}];"])]
    indented = "".join(folded(line, 12) for line in body)
    return f"        if (KALMITE_IS_PRESENT(z[{j}])) {{\n{indented}        }}\n"
