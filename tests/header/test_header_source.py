"""include/kalmite.h is what the kernels and the parts say, and the printer refuses the rest."""

import make_header
import pytest
from c_printer import Printer, read_kernels


def test_the_header_is_fresh():
    fresh = make_header.HEADER.read_text(encoding="utf-8") == make_header.header()
    assert fresh, "run python tools/make_header.py"


def printed(folder, body):
    (folder / "one.pxd").write_text(f"cdef inline real f(real a, real b, real c):\n    {body}\n")
    return Printer(read_kernels([folder / "one.pxd"])["f"][0], "float", "", {"f": "f"}).function(
        "static"
    )


@pytest.mark.parametrize(
    ("cython", "c"),
    [
        ("a - (b - c)", "a - (b - c)"),
        ("(a * b) * c", "a * b * c"),
        ("a * (b * c)", "a * (b * c)"),
        ("-(-a) * 0.5", "-(-a) * 0.5f"),
        ("not a < b", "!(a < b)"),
        ("a < b or b < c and c < a", "a < b || (b < c && c < a)"),
        ("c * where_less(a, b, splat(1.0), c)", "c * (a < b ? 1.0f : c)"),
    ],
)
def test_expressions_keep_their_meaning(tmp_path, cython, c):
    assert f"    return {c};\n" in printed(tmp_path, f"return {cython}")


def test_a_struct_is_left_out_with_its_branches(tmp_path):
    (tmp_path / "one.pxd").write_text(
        "cdef inline void f(const Pattern *pattern, real *x):\n"
        "    if pattern:\n        g(pattern)\n"
        "    if pattern:\n        g(pattern)\n    elif x:\n        g(NULL)\n"
    )
    kernel = read_kernels([tmp_path / "one.pxd"])["f"][0]
    c = " ".join(Printer(kernel, "float", "", {"f": "f", "g": "g"}).function("static").split())
    assert c == "static void f(float *x) { if (x) { g(NULL); } }"


@pytest.mark.parametrize("body", ["return a ** b", "return a < b < c", "return a % b", "del a"])
def test_what_c_would_get_wrong_is_refused(tmp_path, body):
    with pytest.raises(SyntaxError, match=r"one\.pxd:2"):
        printed(tmp_path, body)
