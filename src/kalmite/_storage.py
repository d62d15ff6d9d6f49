"""The pickle format: one version for every class, and the place for its migrations."""

import copyreg
from typing import Any

FORMAT = 1


class _Fields(dict[str, Any]):
    def __missing__(self, key: str) -> Any:
        raise ValueError(f"the pickled state is damaged: {key} is missing")


def fields(state: object) -> dict[str, Any]:
    """Return a stored dictionary as one whose missing keys are reported as damage."""
    if not isinstance(state, dict):
        raise ValueError(f"the pickled state is damaged: it holds a {type(state).__name__}")
    return _Fields(state)


def pack(instance: object, **saved: Any) -> tuple[Any, ...]:
    """Return what `__reduce__` should, so that `__setstate__` gets these fields."""
    state = {"format": FORMAT, **saved, "attributes": getattr(instance, "__dict__", None)}
    return copyreg.__newobj__, (type(instance),), state  # type: ignore[attr-defined]


def unpack(instance: object, state: object) -> dict[str, Any]:
    """Return the fields that `pack` stored, and give a subclass its own attributes back."""
    saved = fields(state)
    if saved["format"] != FORMAT:
        raise ValueError(
            f"the pickled state has format {saved['format']!r}, but this kalmite reads format "
            f"{FORMAT}: upgrade kalmite"
        )
    if saved["attributes"]:
        vars(instance).update(saved["attributes"])
    return saved
