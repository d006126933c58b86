"""The manual's code runs, prints what the manual says, and links to files that exist.

A page's `python` blocks run in order, in one namespace. An `output` block shows what the block
before it prints. A `py` block quotes the engine's source, with `...` for lines that it leaves out.

After a change, `python tests/test_docs.py PAGE...` rewrites those pages' output blocks, and the
pictures that their code draws.
"""

import contextlib
import io
import re
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
NOTEBOOK = ROOT / "examples" / "first_steps.ipynb"
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def with_real_output(page):
    """Run a page, and return its text with what was really printed in the output blocks."""
    text, namespace, printed = page.read_text("utf-8"), {"__name__": "__main__"}, []

    def visit(block):
        if block[1] == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(2))  # for true line numbers
            with contextlib.redirect_stdout(io.StringIO()) as stream:
                exec(compile(lines_above + textwrap.dedent(block[2]), page, "exec"), namespace)
            printed.append(stream.getvalue())
        return f"```output\n{printed[-1]}```" if block[1] == "output" else block[0]

    return BLOCK.sub(visit, text)


def linked_files(page):
    targets = re.findall(r"\]\(([^)#\s]+)", BLOCK.sub("", page.read_text("utf-8")))
    return [page.parent / target for target in targets if ":" not in target]


@each_page
def test_code_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch):
    if "import torch" in page.read_text("utf-8"):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    assert with_real_output(page) == page.read_text("utf-8")


@each_page
def test_links_lead_to_files(page):
    assert [path for path in linked_files(page) if not path.exists()] == []


@each_page
def test_quotations_are_the_real_source(page):
    files = [path.read_text("utf-8") for path in ROOT.glob("tinygrad_rnn/engine/**/*.py")]
    for language, quotation in BLOCK.findall(page.read_text("utf-8")):
        if language == "py":
            lines = [line.strip() for line in quotation.splitlines()]
            pattern = r"\s*".join(".*?" if line == "..." else re.escape(line) for line in lines)
            assert any(re.search(pattern, text, re.DOTALL) for text in files), quotation


def test_the_notebook_runs_in_a_kernel(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbclient.NotebookClient(notebook, timeout=120).execute(cwd=tmp_path)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    results = {
        cell.source.splitlines()[-1]: cell.outputs[-1].get("data")
        for cell in notebook.cells
        if cell.get("outputs")
    }
    assert {"image/svg+xml", "image/png"} <= set(results["tg.draw(loss)"])
    page = results["tg.explore(loss)"]["text/html"]
    assert re.fullmatch(r"<iframe [^>]*>[^<]*trusted[^<]*</iframe>", page)
    assert "image/png" in results["tg.timeline(loss).plot()"]


if __name__ == "__main__":
    for page in [Path(name).resolve() for name in sys.argv[1:]]:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            page.write_text(with_real_output(page), "utf-8")
            for picture in linked_files(page):
                if picture.parent.name == "pictures" and Path(picture.name).exists():
                    shutil.copy(picture.name, picture)
