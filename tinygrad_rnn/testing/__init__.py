"""Find the wrong backward rule and name it. Read the files in this order:

differences   finite differences that estimate their own error
comparison    a claimed gradient against them, along a random direction
locating      from a mismatch to one wrong element
hints         from a mismatch to the likely mistake
by_hand       the check of a backward pass in plain NumPy, which `hand_written` calls
mistakes/     naming the mistake in such a pass
computation   a computation on Tensors as a claim that can be compared
rules         the check of each recorded op on its own
end_to_end    the check of the whole function, with `dependencies` and `artefacts`
checker       `gradcheck`, which runs those checks and gives one of the `results`
frameworks/   the same comparison for PyTorch and JAX code

They share `flat` (arrays as one vector), `arguments` (names) and `diagnosis` (wording).

The rest needs Hypothesis, and loads on first use:

strategies    drawn tensors (`values`), cells (`networks`) and `programs`, as `cases`
properties    `check_gradients`
catalogue     a property for every built-in op and cell
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tinygrad_rnn.testing.checker import gradcheck
from tinygrad_rnn.testing.results import GradientError, NothingChecked, Report

if TYPE_CHECKING:
    from tinygrad_rnn.testing import strategies
    from tinygrad_rnn.testing.properties import check_gradients

__all__ = [
    "gradcheck",
    "check_gradients",
    "strategies",
    "GradientError",
    "NothingChecked",
    "Report",
]


def __getattr__(name: str) -> Any:
    if name == "strategies":
        return import_module(f"{__name__}.strategies")
    if name == "check_gradients":
        return import_module(f"{__name__}.properties").check_gradients
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
