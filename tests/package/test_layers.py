"""The parts of the package import one way."""

import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "src" / "kalmite"
# A part may import from its own line and from those above it. docs/code.md has the same order.
LAYERS = [
    "kernels _types _storage",
    "_isa",
    "_base",
    "_labels _timing",
    "_engine",
    "_model _steady _blocks",
    "_series",
    "_online",
    "_trace",
    "_nonlinear",
    "_bank",
    "_simple",
    "_simplify",
    "_export",
    "__init__ __main__",
]
RANKS = {part: rank for rank, layer in enumerate(LAYERS) for part in layer.split()}
FILES = sorted(path for end in ("py", "pyx", "px[di]") for path in SOURCE.rglob(f"*.{end}"))


def parts_imported(text):
    """By any import that runs, also inside a function. Those for type checkers do not count."""
    text = re.sub(r"(?m)^if TYPE_CHECKING:\n( +.*\n)+", "", text)
    return set(
        re.findall(
            r"(?m)^ *(?:lazy )?(?:from|c?import) kalmite(?:\.| c?import )(_[a-z]\w*|kernels)", text
        )
    )


def test_every_kind_of_import_is_seen():
    text = "from kalmite._a.b cimport c\n    from kalmite import _d\nlazy import kalmite._e\n"
    assert parts_imported(text + "if TYPE_CHECKING:\n    import kalmite._f\n") == {"_a", "_d", "_e"}


@pytest.mark.parametrize("part", RANKS)
def test_a_part_imports_only_from_earlier_layers(part):
    files = [path for path in FILES if part_of(path) == part]
    assert files
    for path in files:
        later = {it for it in parts_imported(path.read_text("utf-8")) if RANKS[it] > RANKS[part]}
        assert not later, path


def test_every_file_is_in_a_layer():
    assert set(map(part_of, FILES)) == set(RANKS)


def part_of(path):
    return Path(path.relative_to(SOURCE).parts[0]).stem
