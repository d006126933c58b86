"""Find the wrong backward rule and name it. Read the files in this order:

differences   finite differences that estimate their own error
comparison    a claimed gradient against them, along a random direction
diagnosis     from a mismatch to one element and a hint
subject       a computation on Tensors as such a claim (with `reach`)
rules         each recorded op on its own
checker       `gradcheck` (with `by_hand` for plain NumPy, and `results`)

The rest needs Hypothesis, and loads on first use:

strategies    for tensors (`values`), cells (`networks`) and `programs` (with `cases`)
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
