"""Every example runs as a script, and shows what it says it shows."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@pytest.fixture
def example(request, tmp_path, monkeypatch, capsys):
    """The variables of the example that the test is named after, and what it `printed`."""
    script = EXAMPLES / f"{request.node.name.removeprefix('test_')}.py"
    if "import torch" in script.read_text("utf-8"):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    variables = runpy.run_path(str(script), run_name="__main__")
    return SimpleNamespace(**variables, printed=capsys.readouterr().out)


def last_percentage(printed):
    return float(re.findall(r"([-\d.]+)%", printed)[-1])


def text_of_picture(name):
    return " ".join(ElementTree.parse(name).getroot().itertext())


def test_every_example_has_a_test():
    assert [
        path.name for path in EXAMPLES.glob("*.py") if f"test_{path.stem}" not in globals()
    ] == []


def test_scalar_expression(example):
    rows = re.findall(r"^(\w+) += +(\S+) +dy/d\w+ += +(\S+)$", example.printed, re.MULTILINE)
    assert {name: (int(value), int(gradient)) for name, value, gradient in rows} == {
        "y": (16, 1),
        "total": (-4, -8),
        "product": (-6, -8),
        "b": (-3, -16),
        "a": (2, 16),
    }
    assert "product" in text_of_picture("scalar_expression.svg")


def test_two_steps_by_hand(example):
    assert "loss = 0.411243" in example.printed
    assert "dE/dW  = [[-0.369325, 0.21132], [0.44488, -0.254551]]" in example.printed
    assert example.printed.count("the same by hand") == 5
    assert last_percentage(example.printed) == 48


def test_lstm_set_by_hand(example):
    def sigmoid(a):
        return 1 / (1 + np.exp(-a))

    # B is written once, and the distractors add nothing while the forget gate acts 99 times.
    c = sigmoid(5) * np.tanh(-4) * sigmoid(6) ** 99
    assert f"c = {c:.6f}, h = {sigmoid(6) * np.tanh(c):.6f}" in example.printed
    curves = {line.get_label(): line.get_ydata() for panel in example.axes for line in panel.lines}
    assert_allclose(curves["i"], sigmoid(np.array([5] + [-5] * 99)))
    assert_allclose(curves["c"][-1], c)
    assert Path("lstm_set_by_hand.png").read_bytes().startswith(b"\x89PNG")


def test_your_own_cell(example):
    assert "bidirectional=True), 672 weights" in example.printed
    assert "agree with finite differences" in example.printed
    assert last_percentage(example.printed) == 0.71
    assert "step 20" in text_of_picture("your_own_cell.svg")


def test_modern_cells(example):
    assert example.printed.count("agree with finite differences") == 3
    slstm, min_gru, ssm = map(float, re.findall(r"Along h, (\S+)", example.printed))
    assert 0 < min_gru < slstm < 0.1 < ssm < 1


def test_custom_op(example):
    _, in_a_cell, alone, mended = re.split(r"^\d\. .*$", example.printed, flags=re.MULTILINE)
    for report in (in_a_cell, alone):
        assert "the backward rule of faulty_softplus is wrong" in report
    assert "SoftCell" in in_a_cell
    rule, differences = re.findall(r"(?:rule gives|finite differences): +(\S+)", alone)
    assert_allclose([float(rule), float(differences)], [2 / 3, 1 / 2])  # σ(log 2) and σ(0)
    assert "No wrong gradient" in mended


def test_pytorch_weights(example):
    differences = re.findall(r"differ by at most (\S+)", example.printed)
    assert len(differences) == 2
    assert max(map(float, differences)) < 1e-10


def test_two_layer_regressor(example):
    assert last_percentage(example.printed) >= 80


def test_sentiment(example):
    assert last_percentage(example.printed) >= 95
    sentences = ["the film was good", "the film was not good", "do not laugh but it was great"]
    answers = example.model(*example.padded(sentences)).data.argmax(axis=-1)
    assert answers.tolist() == [1, 0, 1]


def test_rewrite_dates(example):
    assert last_percentage(example.printed) >= 95
    shown = re.findall(r"-> (\S+)", example.printed)
    right = [day.isoformat() for day in example.days[:5]]
    assert np.sum(np.array(shown) == right) >= 4
