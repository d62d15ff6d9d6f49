"""One model as a self-contained C header, and where kalmite.h and its build files are installed.

header.py  `export_c`
full.py    the C of a full Kalman filter, in the storage and dispatch of templates.py
steady.py  the C of a constant-gain filter
c_text.py  numbers, tables, and the kernels cut out of kalmite.h
"""

from pathlib import Path

import kalmite


def get_include() -> str:
    """The folder that holds ``kalmite.h``, for a C compiler's ``-I``.

    Examples
    --------
    >>> import os
    >>> import kalmite as km
    >>> os.listdir(km.get_include())
    ['kalmite.h']
    """
    return folder_of("include/kalmite.h")


def folder_of(file: str) -> str:
    """The folder of an installed file. An editable install spreads the package over two places."""
    for root in kalmite.__path__:
        if Path(root, file).is_file():
            return str(Path(root, file).parent)
    raise FileNotFoundError(f"kalmite was installed without {file}: install it again with pip")
