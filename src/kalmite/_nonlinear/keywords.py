"""Which of a call's keywords reach which of a nonlinear model's functions."""

import inspect
from types import FunctionType
from typing import Any, NamedTuple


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
    except (TypeError, ValueError):
        return Keywords(others=True)
    named = (p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
    return Keywords(frozenset(named), any(p.kind == p.VAR_KEYWORD for p in parameters))
