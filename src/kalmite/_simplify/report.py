"""The text that `print(simplify(model))` shows."""

import textwrap
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from kalmite._simplify.simplified import Simplified

_WIDTH = 80
_MOST_CODE = 5000  # characters in one listing
_MOST_PARTS = 12
_TITLES = {
    "pass-through": "Pass-through",
    "dead-reckoning": "Dead reckoning",
    "running-mean": "Running mean",
    "moving-average": "Exponential moving average",
    "complementary": "Complementary filter",
    "scalar-steady-state": "Scalar filter in its steady state",
    "alpha-beta": "Alpha-beta filter",
    "alpha-beta-gamma": "Alpha-beta-gamma filter",
    "constant-gain": "Constant-gain filter",
    "general": "General Kalman filter",
}


def title(simple: Simplified) -> str:
    """The form's name, with the numbers that define it."""
    if simple.kind == "decoupled":
        return f"Decoupled into {len(simple.parts)} independent filters"
    numbers = ", ".join(f"{name} = {value:.4g}" for name, value in simple._parameters().items())
    return f"{_TITLES[simple.kind]}: {numbers}" if numbers else _TITLES[simple.kind]


def report(simple: Simplified) -> str:
    """What it is, why, its equations, and what they gain and lose."""
    paragraphs = [title(simple)]
    paragraphs.append(_wrap(f"Why: {simple.reason} {_legend(simple)}"))
    if simple.kind == "decoupled":
        paragraphs += _parts(simple)
    from_measurement = simple._starts_from_measurement()
    paragraphs += [
        "Start from the first measurement z:" if from_measurement else "Start with:",
        _listing(simple.setup, "setup"),
        f"Then, for each {'later ' * from_measurement}measurement z"
        f"{'' if simple.model.B is None else ' and its control u'}:",
        _listing(simple.equations, "equations"),
        f"{_wrap(_match(simple))}\n{_wrap(_cost(simple))}",
    ]
    return "\n\n".join(paragraphs)


def _legend(simple: Simplified) -> str:
    """Which of the model's states x, v and a are."""
    chain = simple._form.chain
    if chain is None:
        return ""
    letters = ", ".join("xva"[chain.order.index(i)] for i in range(len(chain.order)))
    legend = f"The model's state is [{letters}]."
    if not np.allclose(chain.rates[:, chain.order], np.eye(len(chain.order))):
        legend += " The lines below keep its signs and units; filter() holds the true rates of x."
    return legend


def _parts(simple: Simplified) -> list[str]:
    """The blocks, gathered by their reason."""
    groups: dict[str, list[str]] = {}
    for part in simple.parts[:_MOST_PARTS]:
        reads = f" from {_listed('z', part.readings)}" if part.readings else ""
        line = _wrap(f"- {_listed('x', part.states)}{reads}. {title(part)}", "", "  ")
        groups.setdefault(part.reason, []).append(line)
    paragraphs = ["\n".join([*lines, _wrap(why, "  ", "  ")]) for why, lines in groups.items()]
    if len(simple.parts) > _MOST_PARTS:
        paragraphs.append(f"The other {len(simple.parts) - _MOST_PARTS} are in .parts.")
    return paragraphs


def _listed(letter: str, indices: tuple[int, ...]) -> str:
    return ", ".join([f"{letter}[{i}]" for i in indices[:6]] + ["..."] * (len(indices) > 6))


def _match(simple: Simplified) -> str:
    steps = simple.settles_after
    if all(part._form.is_exact for part in simple.parts):
        return "Match: This is the full filter, from the first step."
    if steps is None and any(part.kind == "general" for part in simple.parts):
        return "Match: Part of the full filter's gain never settles, so that part is kept whole."
    if steps is None:
        return "Match: From this P0 the full filter never reaches this gain. Make P0 larger."
    return f"Match: The full filter's gain is within 1% of this one from step {steps:,} on."


def _cost(simple: Simplified) -> str:
    ours, full = simple.multiplications, simple.full_multiplications
    count = f"{ours:,} multiplication{'s' * (ours != 1)} a step"
    if ours == full:
        return f"Cost: {count}."
    return f"Cost: {count} in place of {full:,}, which saves {full - ours:,}."


def _listing(code: str, attribute: str) -> str:
    if len(code) > _MOST_CODE:
        shown = code[:_MOST_CODE].rpartition("\n")[0]
        code = f"{shown}\n# ... and so on: all of it is in .{attribute}".lstrip()
    return textwrap.indent(code, "    ")


def _wrap(text: str, first: str = "", rest: str = "") -> str:
    """Fill a paragraph, without breaking a line inside "F = 1"."""
    glued = text.replace(" = ", "~=~").replace(" > ", "~>~")
    lines = textwrap.wrap(
        glued, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )
    return "\n".join(lines).replace("~", " ")
