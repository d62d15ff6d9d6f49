"""Runs a function on symbols, once for each way through its branches, and joins the results."""

import dis
import linecache
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

import numpy as np

from kalmite._trace.arrays import traced
from kalmite._trace.elementary import select
from kalmite._trace.graph import Graph, Symbol, Untraceable, Value
from kalmite._trace.stand_ins import Globals, StandIns


class Outcome(NamedTuple):
    outputs: list[Value] | None  # None if the function fails on every path
    failure: Value  # 0, or one more than an index into the tracer's `failures`
    path: Value  # a number for the way that it takes


class Decision(NamedTuple):
    condition: Symbol
    taken: bool
    lines: list[tuple[FrameType, int]]


class _LoopLimit(BaseException):
    """Ends the path on which a `while` loop goes on for longer than it is unrolled."""


class Tracer:
    """Traces a function of x and keyword inputs. `while` loops are unrolled `rounds` times."""

    def __init__(
        self,
        function: Callable[..., Any],
        n: int,
        shapes: dict[str, tuple[int, ...]],
        rounds: int,
        most_paths: int,
    ) -> None:
        self.function, self.rounds, self.graph = function, rounds, Graph(self.decide)
        self.x = self.symbols((n,))
        self.inputs = {name: self.symbols(shape) for name, shape in shapes.items()}
        self.failures: list[str] = []  # what goes wrong on the paths that do not return
        self.runs = 0
        self.paths, self.most_paths = 1, most_paths
        # About the run that is going on:
        self.forced: list[bool] = []
        self.decisions: list[Decision] = []
        self.visits: Counter[tuple[FrameType, int]] = Counter()

    def symbols(self, shape: tuple[int, ...]) -> Any:
        array = np.empty(shape, object)
        array.flat = [self.graph.input() for _ in range(array.size)]
        return array

    def explore(self, forced: Iterable[bool] = ()) -> Outcome:
        """Join all the paths that begin with these decisions."""
        self.forced = list(forced)
        first, outcome, decisions = len(self.forced), self.run(), self.decisions
        for k in reversed(range(first, len(decisions))):
            other = self.explore([*(decision.taken for decision in decisions[:k]), False])
            outcome = _joined(decisions[k], outcome, other)
        return outcome

    def run(self) -> Outcome:
        self.decisions, self.visits, self.runs = [], Counter(), self.runs + 1
        inputs = {name: traced(array.copy()) if array.ndim else array[()]
                  for name, array in self.inputs.items()}  # fmt: skip
        try:
            result = StandIns().of(self.function)(traced(self.x.copy()), **inputs)
            return Outcome(_outputs_in(result), 0.0, float(self.runs))
        except (Exception, Untraceable, _LoopLimit) as error:
            frames = [*traceback.walk_tb(error.__traceback__)]
            where = _where(reversed(frames))
            if isinstance(error, _LoopLimit):
                return self.fail(
                    f"has a loop that needs more than the {self.rounds} rounds that were compiled. "
                    f"Wrap angles with %, and iterate with a for loop{where}"
                )
            if self.decisions and _was_raised_by_user(error):
                return self.fail(f"raised {type(error).__name__}: {error}{where}")
            if isinstance(cause := error.__cause__ or error, Untraceable):
                raise Untraceable(f"{cause}{where}") from None
            scalars = ", ".join(key for key, array in self.inputs.items() if not array.ndim)
            hint = f" These were traced as scalars, for want of a shape: {scalars}." * bool(scalars)
            raise Untraceable(
                f"on traced values it raised {type(error).__name__}: {error}. Write that step with "
                f"arithmetic and elementary functions.{hint}{where}"
            ) from error

    def fail(self, message: str) -> Outcome:
        if message not in self.failures:
            self.failures.append(message)
        return Outcome(None, 1.0 + self.failures.index(message), float(self.runs))

    def decide(self, condition: Symbol) -> bool:
        """Answer an `if`. Past the forced decisions it is taken, and `explore` tries it untaken."""
        for decision in self.decisions:
            if decision.condition is condition:
                return decision.taken
        frame: FrameType | None = sys._getframe()
        while frame and type(frame.f_globals) is not Globals:
            frame = frame.f_back
        if frame and _is_in_while_loop(frame.f_code, frame.f_lasti):
            self.visits[frame, frame.f_lasti] += 1
            if self.visits[frame, frame.f_lasti] > self.rounds + 1:
                raise _LoopLimit
        taken = True
        if len(self.decisions) < len(self.forced):
            taken = self.forced[len(self.decisions)]
        else:
            self.paths += 1
        if self.paths > self.most_paths:
            raise Untraceable(
                f"there are more than {self.most_paths} ways through its branches. Write some with "
                f"np.where, np.clip, min, max or %"
            )
        self.decisions.append(
            Decision(condition, taken, [(frame, frame.f_lineno)] if frame else [])
        )
        return taken


def _joined(decision: Decision, taken: Outcome, other: Outcome) -> Outcome:
    failure = select(decision.condition, taken.failure, other.failure)
    path = select(decision.condition, taken.path, other.path)
    if taken.outputs is None or other.outputs is None:
        return Outcome(taken.outputs or other.outputs, failure, path)
    if len(taken.outputs) != len(other.outputs):
        raise Untraceable(
            f"the length of its result depends on a branch. Return every component, and mark "
            f"those that were not measured with NaN in z{_where(decision.lines)}"
        )
    pairs = zip(taken.outputs, other.outputs, strict=True)
    return Outcome([select(decision.condition, a, b) for a, b in pairs], failure, path)


def _outputs_in(result: Any) -> list[Value]:
    entries = np.asarray(result, object)
    if result is None or sum(side != 1 for side in entries.shape) > 1:
        got = "None" if result is None else f"shape {entries.shape}"
        raise Untraceable(f"it must return a vector of numbers, got {got}")
    return [it if isinstance(it, Symbol) else float(it) for it in map(_scalar, entries.flat)]


def _scalar(entry: Any) -> Any:
    return entry.item() if isinstance(entry, np.ndarray) else entry


def _where(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The first line among these that is the user's, as a traceback would show it."""
    for frame, line in frames:
        if type(frame.f_globals) is Globals:
            file = frame.f_code.co_filename
            return f'\n  File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'
    return ""


def _was_raised_by_user(error: BaseException) -> bool:
    """Whether it comes from the user's own `raise` or `assert`, and not from the tracing."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not last or type(last.tb_frame.f_globals) is not Globals:
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


@lru_cache(256)
def _is_in_while_loop(code: CodeType, offset: int) -> bool:
    """Whether the innermost loop around an instruction is a `while`. A `for` ends by itself."""
    instructions = list(dis.get_instructions(code))
    starts = [
        jump.argval
        for jump in instructions
        if jump.opname == "JUMP_BACKWARD" and jump.argval <= offset <= jump.offset
    ]
    if not starts:
        return False
    head = (it.opname for it in instructions if it.offset >= max(starts))
    return next(name for name in head if name != "EXTENDED_ARG") != "FOR_ITER"
