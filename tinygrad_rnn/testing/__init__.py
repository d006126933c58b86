"""Find the wrong backward rule and name it. Read the files in this order:

differences   finite differences that estimate their own error
comparison    a claimed gradient against them, along a random direction
diagnosis     from a mismatch to one element and a hint
subject       a computation on Tensors as such a claim (with `reach`)
rules         each recorded op on its own
checker       `gradcheck` (with `by_hand` for plain NumPy, and `results`)

The rest needs Hypothesis, and loads on first use:

strategies    tensors, sequences, cells and random programs (with `programs`)
properties    `check_gradients`
catalogue     a property for every built-in op and cell
"""

from tinygrad_rnn.testing.checker import gradcheck
from tinygrad_rnn.testing.results import GradientError, NothingChecked, Report

__all__ = ["gradcheck", "GradientError", "NothingChecked", "Report"]
