"""The examples in the docs, the docstrings and examples/ all run."""

import doctest
import re
import sys

import pytest
from pages import ROOT, blocks, run

import kalmite as km

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.py"))


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_in_page(page, tmp_path):
    """A page's blocks run in order as one session. Those with >>> must print what they show."""
    code = blocks(page, "python")
    script = ["import doctest", "runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)"]
    for block in code:
        if block.startswith(">>>"):
            script.append(f"test = doctest.DocTestParser().get_doctest({block!r}, {{}}, '', '', 0)")
            script.append("test.globs = globals()")
            script.append("assert not runner.run(test, clear_globs=False).failed")
        else:
            script.append(block)
    run([sys.executable, "-c", "\n".join(script)], tmp_path)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example(example, tmp_path):
    assert run([sys.executable, example], tmp_path)


@pytest.mark.parametrize("name", km.__all__)
def test_docstring(name):
    thing = getattr(km, name)
    assert thing.__doc__
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(thing, name, module=False, globs={}):
        assert not runner.run(test).failed


def test_the_api_page_names_everything():
    text = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for name in km.__all__:
        members = set(dir(getattr(km, name))) - set(dir(tuple))
        for word in name, *(member for member in members if not member.startswith("_")):
            assert re.search(rf"`[^`]*\b{word}\b[^`]*`", text), f"{name}.{word}"


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_the_map_of_the_code_leads_to_what_it_names():
    text = (ROOT / "docs/code.md").read_text(encoding="utf-8")
    folders = ROOT, ROOT / "src/kalmite"
    for path in re.findall(r"`([\w./]+/(?:\w+\.\w+)?)`", text):
        assert any((folder / path).exists() for folder in folders), path
    rows = re.findall(r"(?m)^\| [^|]+ \| `([\w/]+\.p\w+)` \| (`.*`) \|$", text)
    walk = [(path, name) for name, path in re.findall(r"(`\w+`) in\s+`(_[\w/]+\.p\w+)`", text)]
    assert len(rows) > 30
    assert len(walk) > 10
    for path, names in rows + walk:
        source = (folders[1] / path).read_text(encoding="utf-8")
        for name in re.findall(r"\w+", names):
            assert re.search(rf"(?m)^ *(cdef|def) [^(\n]*\b{name}[(:]", source), (path, name)
