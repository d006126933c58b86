"""Starting values for weights."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from tinygrad_rnn.engine.graph import Array

Seed: TypeAlias = "int | np.random.Generator | None"


def glorot(rows: int, columns: int, rng: Seed = None) -> Array:
    """Normal weights with variance 2 / (rows + columns), which keeps a signal's size both ways."""
    return np.random.default_rng(rng).normal(0, np.sqrt(2 / (rows + columns)), (rows, columns))
