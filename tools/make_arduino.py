"""Write the Arduino library, for the IDE's "Add .ZIP Library".

    python tools/make_arduino.py [dist/kalmite-arduino.zip]

Arduino compiles everything under src/, so the repository itself cannot be the library.
"""

import json
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

PROPERTIES = """\
name={name}
version={version}
author=The kalmite authors
maintainer=The kalmite authors
sentence={description}
paragraph=Linear and extended filters, missing values, an outlier gate and fixed-point smoothers.
category=Data Processing
url=
architectures=*
includes={headers}
"""


def write(path: Path) -> None:
    manifest = json.loads((ROOT / "library.json").read_text(encoding="utf-8"))
    sketches = ROOT / "examples" / "arduino"
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("kalmite/library.properties", PROPERTIES.format(**manifest))
        archive.write(ROOT / "LICENSE", "kalmite/LICENSE")
        archive.write(ROOT / "include" / "kalmite.h", "kalmite/src/kalmite.h")
        for sketch in sorted(sketches.glob("*/*.ino")):
            archive.write(sketch, f"kalmite/examples/{sketch.relative_to(sketches).as_posix()}")


if __name__ == "__main__":
    write(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "dist" / "kalmite-arduino.zip")
