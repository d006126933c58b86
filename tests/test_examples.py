"""Every example runs as a script, and those that train reach their mark."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).resolve().parents[1] / "examples").glob("*.py"))
LEAST_PERCENT = {"sentiment": 95, "rewrite_dates": 95, "two_layer_regressor": 80}


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example(example, tmp_path, monkeypatch, capsys):
    if "import torch" in example.read_text("utf-8"):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed
    for name in re.findall(r"^Drew (\S+)$", printed, re.MULTILINE):
        assert Path(name).stat().st_size
    if example.stem in LEAST_PERCENT:
        assert float(re.findall(r"([-\d.]+)%", printed)[-1]) >= LEAST_PERCENT[example.stem]
