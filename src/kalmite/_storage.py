"""The pickle format: one version for every class, and the place for its migrations."""

from typing import Any

import kalmite

FORMAT = 2


class _Fields(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise ValueError(f"the pickled state is damaged: {key} is missing")


def fields(state: object) -> dict[str, Any]:
    """Return a stored dictionary as one whose missing keys are reported as damage."""
    if not isinstance(state, dict):
        raise ValueError(f"the pickled state is damaged: it holds a {type(state).__name__}")
    return _Fields(state)


def new(kind: str | type[Any]) -> Any:
    """An empty instance. Every pickle calls this, so it must keep its name and its module.

    Public classes are stored by their public names, which leaves their modules free to move.
    """
    cls: Any = getattr(kalmite, kind) if isinstance(kind, str) else kind
    return cls.__new__(cls)


def pack(instance: object, **saved: Any) -> tuple[Any, ...]:
    """Return what `__reduce__` should, so that `__setstate__` gets these fields."""
    state = {"format": FORMAT, **saved, "attributes": getattr(instance, "__dict__", None)}
    kind = type(instance)
    public = getattr(kalmite, kind.__name__, None) is kind
    return new, (kind.__name__ if public else kind,), state


def unpack(instance: object, state: object) -> dict[str, Any]:
    """Return the fields that `pack` stored, and give a subclass its own attributes back."""
    saved = fields(state)
    if type(saved["format"]) is not int or not 1 <= saved["format"] <= FORMAT:
        raise ValueError(
            f"the pickled state has format {saved['format']!r}, but this kalmite reads formats "
            f"1 to {FORMAT}: upgrade kalmite"
        )
    if saved["attributes"]:
        vars(instance).update(saved["attributes"])
    return saved
