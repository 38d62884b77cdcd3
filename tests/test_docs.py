import contextlib
import doctest
import importlib
import io
import re
import runpy
import shlex

import pytest

from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page):
    """Each block's language and code, and the output shown in a text block right after it."""
    pattern = r"^```(python|sh)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name_of)
def test_examples_run_and_print_what_they_show(page, command):
    names = {"__name__": "example"}
    for language, block, shown in blocks(page):
        if language == "sh":
            for arguments in re.findall(r"^trajmetrics (.*)", block, re.MULTILINE):
                assert command(*shlex.split(arguments, comments=True))[0] == 0
        elif block.startswith(">>>"):
            test = doctest.DocTestParser().get_doctest(block, names, page.name, str(page), 0)
            runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
            assert not runner.run(test, clear_globs=False).failed
            names = test.globs
        else:
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(block, str(page), "exec"), names)
            assert not shown or printed.getvalue() == shown


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    "module", ["", ".functional", ".leaderboards", ".leaderboards.navsim", ".lightning", ".losses", ".plot"]
)
def test_the_reference_lists_every_exported_class_and_function(module):
    pages = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs" / "reference").glob("*.md"))
    listed = set(re.findall(r"^::: \S+\.(\w+)$", pages, re.MULTILINE))
    package = importlib.import_module(f"trajmetrics{module}")
    assert {name for name in package.__all__ if callable(getattr(package, name))} - listed == set()


def test_the_picture_of_the_errors_shows_two_different_best_modes(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["errors.py", str(tmp_path / "out.png")])
    drawn = runpy.run_path(str(ROOT / "docs" / "examples" / "errors.py"))
    assert drawn["ade"].argmin() != drawn["fde"].argmin()
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_docstrings_head_their_examples_so_that_the_reference_shows_them_as_code():
    """mkdocstrings needs "Examples:". Under "Example:" it renders a doctest as nested quotations."""
    files = (ROOT / "trajmetrics").rglob("*.py")
    assert [file for file in files if re.search(r"^ +Example:$", file.read_text(encoding="utf-8"), re.MULTILINE)] == []
