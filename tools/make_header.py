"""Write include/kalmite.h from the kernels and from the parts in tools/header.

    python tools/make_header.py

The parts are hand-written C for storage and dispatch, joined in the order of their names.

- A part with a name that ends in `_real` is written once for float and once for double.
- A call of `kalmite_NAME_real` (in a macro, `kalmite_NAME_##T`) brings in the kernel NAME.
- `kalmite_NAME_flat_real` and `kalmite_NAME_sized_real` are the kernel for literal sizes, with all
  loops or only the hottest ones unrolled. A part that says `_STYLE_real` is written for both.
- `kalmite_NAME_wide_real` is the kernel for rows that are padded to whole vectors.
- A .pxd file among the parts takes the place of the kernels' file of that name.
- A function of a part takes the place of the kernel of that name. It must come before its callers.
- `#include "NAME.pxd"` stands for the enums of that file, which otherwise come with its kernels.
- A line that ends in a backslash has it moved to the margin.
"""

import re
from pathlib import Path

from c_printer import WIDTH, Kernel, Printer, enums, read_kernels, wrap

ROOT = Path(__file__).resolve().parent.parent
KERNELS = ROOT / "src" / "kalmite" / "kernels"
REALS = ("float", "double")
PARTS = ROOT / "tools" / "header"
HEADER = ROOT / "include" / "kalmite.h"

# Each has one caller, whose NULL arguments remove much of it.
INLINED = {"ud_step", "ud_conclude"}


class Library:
    """The kernels, each printed when it is first needed."""

    def __init__(self) -> None:
        paths = {path.name: path for folder in (KERNELS, PARTS) for path in folder.glob("*.pxd")}
        self.kernels = read_kernels(sorted(paths.values()))
        self.printed: set[str] = set()
        for path in PARTS.glob("*.h"):
            text = path.read_text(encoding="utf-8")
            for name in re.findall(r"(?m)^KALMITE_\w+ \w+ kalmite_(\w+)_real\(", text):
                self.kernels.pop(name, None)

    def constants(self, path: Path) -> str:
        """The enums of a kernels' file, the first time that they are asked for."""
        text = "" if path.name in self.printed else enums(path)
        self.printed.add(path.name)
        return text

    def find(self, name: str) -> Kernel | None:
        found = self.kernels.get(name, [])
        if len(found) > 1:
            files = " and ".join(kernel.path.name for kernel in found)
            raise SyntaxError(f"C has one name for all kernels called {name}, in {files}")
        return found[0] if found else None

    def has_rows(self, name: str, style: str) -> bool:
        """Whether a kernel, or any that it calls, differs from style to style."""
        if (kernel := self.find(name)) is None:
            return False
        return kernel.has_rows(style) or any(self.has_rows(c, style) for c in kernel.callees(style))

    def c_name(self, name: str, style: str, real: str) -> str:
        return f"kalmite_{name}_{style + '_' if style and self.has_rows(name, style) else ''}{real}"

    def need(self, name: str, style: str, real: str) -> list[str]:
        """The definitions that a call of this kernel still lacks."""
        if (kernel := self.find(name)) is None or self.c_name(name, style, real) in self.printed:
            return []
        self.printed.add(self.c_name(name, style, real))
        has_rows, callees = self.has_rows(name, style), kernel.callees(style)
        before = [constants] if (constants := self.constants(kernel.path)) else []
        before += [text for callee in callees for text in self.need(callee, style, real)]
        names = {each: self.c_name(each, style, real) for each in (name, *callees)}
        shared = has_rows and not style and name not in INLINED
        storage = "KALMITE_SHARED" if shared else "KALMITE_INLINE"
        return [*before, Printer(kernel, real, style if has_rows else "", names).function(storage)]

    def instance(self, part: str, style: str, real: str) -> list[str]:
        """A part in one style and precision, after the kernels that it calls."""
        text = re.sub(r"(\b|(?<=_))real\b", real, part.replace("_STYLE_", f"_{style}_"))
        calls = re.findall(rf"\bkalmite_(\w+?)(?:_(flat|sized|wide))?_{real}\(", text)
        return [*(kernel for call in calls for kernel in self.need(*call, real)), rewrapped(text)]


def rewrapped(text: str) -> str:
    """Join the lines of each statement and break them again, now that names have new lengths."""
    lines: list[str] = []
    depth = 0
    for line in text.splitlines():
        lines.append(f"{lines.pop()} {line.lstrip()}" if depth else line)
        code = re.sub(r"/\*.*|^   \S.*", "", line)
        depth += code.count("(") - code.count(")")
    return "".join(f"{wrap(line)}\n" for line in lines)


def tolerances() -> str:
    """The body of tolerances.h, which the Python build shares."""
    text = (KERNELS / "tolerances.h").read_text(encoding="utf-8")
    return re.sub(r"#(ifndef|define) KALMITE_TOLERANCES_H\n|\n#endif\n$", "", text)


def header() -> str:
    library, pieces = Library(), []
    for path in sorted(PARTS.glob("*.h")):
        part = path.read_text(encoding="utf-8").replace('#include "tolerances.h"\n', tolerances())
        part = re.sub(r'#include "(\w+\.pxd)"\n', lambda f: library.constants(KERNELS / f[1]), part)
        if not re.search(r"\w_real\b", part):
            for call in re.findall(r"\bkalmite_(\w+?)(?:_(flat|sized|wide))?_##T\(", part):
                pieces += [kernel for real in REALS for kernel in library.need(*call, real)]
            pieces.append(part)
            continue
        # A part's opening banner is not repeated.
        banner = re.match(r"(?s)(/\* ==.*?\*/\n)?\n?(.*)", part)
        assert banner is not None
        pieces += filter(None, [banner[1]])
        for real in REALS:
            for style in ("flat", "sized") if "_STYLE_" in part else ("",):
                pieces += library.instance(banner[2], style, real)
    text = "\n".join([*pieces, "#endif /* KALMITE_H */\n"])
    return re.sub(r"(?m)^(.*?) *\\$", lambda line: line[1].ljust(WIDTH - 2) + " \\", text)


if __name__ == "__main__":
    HEADER.write_text(header(), encoding="utf-8", newline="\n")
