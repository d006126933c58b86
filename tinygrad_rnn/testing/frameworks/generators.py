"""Random numbers that a user's function draws outside its framework."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


@contextmanager
def rewinding_global_generators() -> Iterator[None]:
    """Put back the state of `random` and `np.random`, so that the next call draws the same."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
