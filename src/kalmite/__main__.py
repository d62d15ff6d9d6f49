"""Tell a C build where kalmite.h is."""

import argparse
import os
import shlex
import subprocess

import kalmite
from kalmite._export import folder_of, get_include


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m kalmite", description=__doc__)
    parser.add_argument("--version", action="version", version=kalmite.__version__)
    parser.add_argument("--includes", action="store_true", help="the compiler's -I flag")
    parser.add_argument("--cmakedir", action="store_true", help="the value for kalmite_DIR")
    parser.add_argument("--pkgconfigdir", action="store_true", help="an entry of PKG_CONFIG_PATH")
    asked = parser.parse_args()
    if asked.includes:
        flag = [f"-I{get_include()}"]
        print(subprocess.list2cmdline(flag) if os.name == "nt" else shlex.join(flag))
    if asked.cmakedir:
        print(folder_of("share/cmake/kalmite/kalmiteConfig.cmake"))
    if asked.pkgconfigdir:
        print(folder_of("share/pkgconfig/kalmite.pc"))
    if not any(vars(asked).values()):
        parser.print_help()


if __name__ == "__main__":
    main()
