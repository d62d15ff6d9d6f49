"""Writing C: numbers that read back exactly, tables, and the kernels cut out of kalmite.h."""

import re
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kalmite._export import get_include
from kalmite._types import Array

WIDTH = 100

# A function or a struct of kalmite.h with its comment. Both end at the first brace in the margin.
_DEFINITION = re.compile(
    r"^(?:/\*(?:(?!\*/).)*\*/\n)?"
    r"(?:KALMITE_\w+ \w+ \*?(kalmite_\w+)\(.*?^}|typedef struct {.*?^} (kalmite_\w+);)\n",
    re.MULTILINE | re.DOTALL,
)


class Precision(NamedTuple):
    """A floating-point type of C."""

    c: str
    dtype: type[np.float32] | type[np.float64]

    def require(self, values: Array, name: str) -> None:
        """Refuse numbers that would become infinite, or zero, or lose digits next to zero."""
        limits, sizes = np.finfo(self.dtype), np.abs(values)
        unfit = ~(sizes <= float(limits.max)) | ((sizes > 0) & (sizes < float(limits.tiny)))
        if unfit.any():
            other = ", or export with dtype='float64'" if self.c == "float" else ""
            raise ValueError(
                f"{name} holds {values[unfit][0]:.3g}, which {limits.dtype} cannot: its range is "
                f"{limits.tiny:.3g} to {limits.max:.3g}. Choose other units{other}"
            )

    def number(self, value: float) -> str:
        """The shortest literal that gives this value."""
        rounded = self.dtype(value + 0.0)
        if value == 0 or 1e-4 <= abs(value) < 1e7:
            digits = np.format_float_positional(rounded, trim="0")
        else:
            digits = np.format_float_scientific(rounded, trim="-")
        return digits + "f" * (self.c == "float")

    def sum(self, terms: Iterable[tuple[float, str]]) -> str:
        """The sum of each coefficient times its variable, without the zeros and the ones."""
        text = ""
        for coefficient, variable in terms:
            if coefficient != 0:
                factor = "" if abs(coefficient) == 1 else f"{self.number(abs(coefficient))} * "
                text += f" {'-' if coefficient < 0 else '+'} {factor}{variable}"
        return text[3:] if text[1:2] == "+" else f"-{text[3:]}" if text else self.number(0.0)

    def table(self, name: str, values: Array) -> str:
        """A constant vector, or a matrix stored row after row."""
        rows = ([self.number(value) for value in row] for row in np.atleast_2d(values))
        return table(self.c, name, values.shape, rows)


def table(kind: str, name: str, shape: tuple[int, ...], rows: Iterable[Iterable[str]]) -> str:
    head = f"static const {kind} {name}[{' * '.join(map(str, shape))}] = {{"
    lines = [", ".join(row) for row in rows]
    if len(lines) == 1 and len(head + lines[0]) + 2 <= WIDTH:
        return f"{head}{lines[0]}}};\n"
    return f"{head}\n{''.join(folded(line + ',') for line in lines)}}};\n"


def folded(line: str, indent: int = 4) -> str:
    """An indented line of code, continued on further lines if it is long."""
    glued = re.sub(r"(?<=\S) \* |(?<= [-+]) ", lambda gap: gap[0].replace(" ", "\0"), line)
    lines = textwrap.wrap(
        glued,
        WIDTH,
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 4),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join(lines).replace("\0", " ") + "\n"


def with_kernels(code: str, name: str) -> str:
    """`code` after all that it needs from kalmite.h.

    The kernels take `name` as their prefix, so that they clash with no other copy of themselves.
    """
    header = Path(get_include(), "kalmite.h").read_text(encoding="utf-8")
    start, end = "#ifndef KALMITE_PRELUDE_H\n", "#endif /* KALMITE_PRELUDE_H */\n"
    prelude, _, rest = header[header.index(start) :].partition(end)
    definitions = {found[1] or found[2]: found[0] for found in _DEFINITION.finditer(rest)}
    needed = set(re.findall(r"\bkalmite_\w+", code))
    for kernel in reversed(definitions):  # each calls only those above it
        if kernel in needed:
            needed.update(re.findall(r"\bkalmite_\w+", definitions[kernel]))
    kernels = [text for kernel, text in definitions.items() if kernel in needed]
    body = re.sub(r"\bkalmite_(?=\w+_(float|double)\b)", f"{name}_", "\n".join([*kernels, code]))
    return f"{prelude}{end}\n{body}"
