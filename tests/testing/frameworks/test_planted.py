"""The rows of `gradcheck` with revealing inputs, in the table of docs/testing.md, stay true."""

import importlib
from pathlib import Path

import pytest

from tinygrad_rnn.testing import GradientError, NothingChecked, gradcheck

pytest.importorskip("torch")
pytest.importorskip("jax")

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    groups = [f"planted.{name}" for name in ("formulas", "particular", "held_out")]
    PAIRS = [pair for group in groups for pair in importlib.import_module(group).PAIRS]


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: f"{pair.framework} {pair.name}")
def test_the_fault_is_caught_and_its_twin_passes(pair):
    inputs = pair.revealing or pair.ordinary(0)
    assert gradcheck(pair.right, *inputs, framework=pair.framework).checked
    with pytest.raises(GradientError) as caught:
        gradcheck(pair.wrong, *inputs, framework=pair.framework)
    assert not isinstance(caught.value, NothingChecked)
