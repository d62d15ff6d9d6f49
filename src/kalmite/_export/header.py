"""One model as a self-contained C header."""

import re
from typing import Any

import numpy as np

from kalmite import __version__
from kalmite._export.c_text import Precision, folded, with_kernels
from kalmite._export.full import full_filter
from kalmite._export.steady import steady_filter
from kalmite._model import Model, require_model

_KEYWORDS = re.compile(
    "auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|"
    "inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef|"
    "union|unsigned|void|volatile|while|_Bool|_Complex|_Imaginary"
)

_HEADER = """\
/* {name}: a {kind} with {n} and {m}, in {real}.

       {name}_filter kf;
       {name}_init(&kf);
{usage}
{notes}

   Written by kalmite {version}: export the model again to change it.
   SPDX-License-Identifier: MIT */
#ifndef KALMITE_EXPORT_{name}_H
#define KALMITE_EXPORT_{name}_H

{body}
#endif /* KALMITE_EXPORT_{name}_H */
"""

_ENTRY = """
KALMITE_FUNCTION kalmite_status {name}_{verb}({parameters})
{{
    return {name}_run_({arguments});
}}
"""


def export_c(
    model: Model,
    name: str = "track",
    dtype: Any = "float32",
    steady: bool = False,
    variable_dt: bool = False,
) -> str:
    """The filter of one model as a C99 header that needs no other file, no heap and no libc.

    It defines ``name_filter``, ``name_init``, ``name_step``, ``name_predict`` and ``name_update``.
    Independent blocks of the model are filtered apart, and its zeros and ones cost nothing.

    Parameters
    ----------
    model : Model
        It needs a finite P0.
    name : str
        A C identifier, which begins every name in the header.
    dtype : "float32" or "float64"
    steady : bool
        Use the constant gain of ``model.steady_state()``, and keep no P.
    variable_dt : bool
        Take ``dt`` in each predict and step. F, Q and B must be polynomials in dt, as those of the
        kinematic models are.

    Examples
    --------
    >>> import kalmite as km
    >>> model = km.Model.constant_velocity(q=0.1, r=4.0, axes=2, P0=100.0)
    >>> print(km.export_c(model, name="gps").splitlines()[0])
    /* gps: a Kalman filter with 4 states and 2 measured components, in float.
    """
    _check_name(name)
    precision = _precision(dtype)
    why = "Python functions cannot be printed as C, so pass their values to kalmite.h yourself"
    if (P0 := require_model(model, why).P0) is None or not np.isfinite(P0).all():
        raise ValueError(
            "export_c needs a model with a finite P0, because C has no diffuse start: use "
            "model.replace(P0=...) with variances that cover any first state"
        )
    if steady and variable_dt:
        raise ValueError("steady=True cannot go with variable_dt=True: the gain depends on dt")
    precision.require(model.x0, "x0")
    if steady:
        code = steady_filter(model, name, precision)
    else:
        code = full_filter(model, name, precision, variable_dt)

    # The inputs of a predict and of an update, as the parameters of C.
    transition = {"u": f"const {precision.c} *u"} if model.B is not None else {}
    transition |= {"dt": f"{precision.c} dt"} if variable_dt else {}
    measured = {"z": f"const {precision.c} *z"}
    usage = ""
    for verb, inputs in (
        ("step", measured | transition),
        ("predict", transition),
        ("update", measured),
    ):
        flags = [str(int(verb != "update")), str(int(verb != "predict"))]
        absent = {"z": "NULL", "u": "NULL", "dt": "0"}
        passed = [key if key in inputs else absent[key] for key in measured | transition]
        code += _ENTRY.format(
            name=name,
            verb=verb,
            parameters=", ".join([f"{name}_filter *kf", *inputs.values()]),
            arguments=", ".join(["kf", *flags, *passed]),
        )
        usage += folded(f"{name}_{verb}({', '.join(['&kf', *inputs])});", 7)

    m, n = model.H.shape
    return _HEADER.format(
        name=name,
        kind="constant-gain filter" if steady else "Kalman filter",
        n=_counted(n, "state"),
        m=_counted(m, "measured component"),
        real=precision.c,
        usage=usage,
        notes=_notes(model, steady),
        version=__version__,
        body=with_kernels(code, name),
    )


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, got {type(name).__name__}")
    if not (name.isascii() and name.isidentifier()) or _KEYWORDS.fullmatch(name):
        raise ValueError(
            "name must be a C identifier: letters, digits and underscores, with no digit first, "
            f"and not a keyword; got {name!r}"
        )
    if re.match(r"(?i)kalmite(_|$)", name):
        raise ValueError(f"name {name!r} would clash with kalmite.h, whose names begin that way")


def _precision(dtype: Any) -> Precision:
    for precision in (Precision("float", np.float32), Precision("double", np.float64)):
        exact = np.dtype(precision.dtype)
        # NumPy also reads "float" and None as float64, which is not what a C programmer means.
        if dtype == exact.name if isinstance(dtype, str) else dtype is not None and exact == dtype:
            return precision
    raise ValueError(f"dtype must be 'float32' or 'float64', got {dtype!r}")


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count != 1)}"


def _notes(model: Model, steady: bool) -> str:
    controls = "" if model.B is None else f" u holds {_counted(model.B.shape[1], 'control')}."
    return (
        f"   The estimate is kf.x{'' if steady else ', with covariance kf.P'}. A step is predict, "
        "then update.\n"
        f"   NaN in z marks a missing component.{controls}\n"
        "   A call returns KALMITE_OK, which is 0, or another kalmite_status and changes nothing."
    )
