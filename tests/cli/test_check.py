from pathlib import Path

import pytest

from tinygrad_rnn.cli import main
from tinygrad_rnn.testing.catalogue import CELLS, OPS

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_op.py"


@pytest.fixture
def check(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(
        "import numpy as np, tinygrad_rnn as tg\n"
        "@tg.primitive(lambda g, y, x: g * np.cosh(x))\n"
        "def sinh(x): return np.sinh(x)\n"
        "def root(a, b): return tg.sqrt(a) @ b\n"
    )

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main(["check", "--examples", "3", *args])
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_a_row_for_every_op_and_cell(check):
    status, out = check("--order", "1", "--examples", "2")
    assert status == 0
    assert out.count(" ok") == len(OPS) + len(CELLS)
    assert [path.name for path in Path().iterdir()] == ["mine.py"]


def test_a_wrong_rule_exits_1(check):
    status, out = check(f"{EXAMPLE}:faulty_softplus")
    assert status == 1
    assert "WRONG" in out
    assert "the backward rule of faulty_softplus is wrong" in out
    assert "gradcheck(faulty_softplus, np.array(0.0))" in out


@pytest.mark.parametrize(
    ("args", "status", "text"),
    [
        ([f"{EXAMPLE}:SoftCell"], 0, "SoftCell"),
        (["lstm", "--order", "1"], 0, "LSTMCell"),
        (["mine.py:sinh"], 0, "rule of sinh works only on plain arrays"),
        (["mine.py:root", "--signature", "(m,k),(k)", "--domain", "0.1", "2"], 0, "ok"),
        (["mine.py:root"], 2, "give --signature"),
        (["mine.py:root", "--signature", "m k"], 2, "signature"),
        (["mine.py:np"], 2, "expected a function"),
        (["tanhh"], 2, "no op or cell"),
    ],
)
def test_targets(check, args, status, text):
    found, out = check(*args)
    assert found == status
    assert text in out
    assert status == 0 or len(out.splitlines()) == 1
