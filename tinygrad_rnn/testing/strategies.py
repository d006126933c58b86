"""Hypothesis strategies for your own `@given` tests.

@given(strategies.tensors())
def test_softplus(x):
    gradcheck(softplus, x)
"""

from tinygrad_rnn.testing.cases import Case
from tinygrad_rnn.testing.networks import cells, unrolled
from tinygrad_rnn.testing.programs import programs
from tinygrad_rnn.testing.values import (
    arrays,
    broadcastable,
    numbers,
    operands,
    sequences,
    shapes,
    tensors,
)

# fmt: off
__all__ = [
    "numbers", "shapes", "arrays", "tensors", "broadcastable", "operands", "sequences",
    "cells", "unrolled", "programs", "Case",
]
# fmt: on
