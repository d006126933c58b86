"""Starting values for weights."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.nn.module import Module

Seed: TypeAlias = "int | np.random.Generator | None"


def glorot(rows: int, columns: int, rng: Seed = None) -> Array:
    """Normal weights with variance 2 / (rows + columns), which keeps a signal's size both ways."""
    return np.random.default_rng(rng).normal(0, np.sqrt(2 / (rows + columns)), (rows, columns))


def orthogonal(rows: int, columns: int, rng: Seed = None) -> Array:
    """A random rotation, or part of one. A square one never changes a vector's length."""
    draws = np.random.default_rng(rng).normal(size=(max(rows, columns), min(rows, columns)))
    q, r = np.linalg.qr(draws)
    even: Array = q * np.sign(np.diag(r))  # QR's own choice of signs favours some rotations
    return even if rows >= columns else even.T


def chrono(module: Module, gap: float, rng: Seed = None) -> None:
    """Set the gates in a module so that its units remember for anything from 1 to `gap` steps.

    A unit with the forget bias u keeps σ(u) of its memory at each step, and so forgets in about
    eᵘ steps. Draw u = log U(1, gap − 1), and let in as much as is forgotten (Tallec and Ollivier,
    2018). It sets `b_f = u` and `b_i = −u`, or `b_z = −u`, in every cell that has them.
    """
    if not 2 <= gap < np.inf:
        raise ValueError(f"chrono needs a gap of at least 2 steps, not {gap}")
    rng = np.random.default_rng(rng)
    members = [vars(member) for _, member in module.named_modules()]
    gated = [cell for cell in members if "b_f" in cell or "b_z" in cell]
    if not gated:
        raise ValueError(
            f"chrono sets a forget bias b_f or an update bias b_z, and {type(module).__name__} has "
            "neither. Use it on an LSTM or a GRU."
        )
    for cell in gated:
        signs = {"b_f": 1, "b_i": -1} if "b_f" in cell else {"b_z": -1}
        u = np.log(rng.uniform(1, gap - 1, cell[next(iter(signs))].shape))
        for name in signs.keys() & cell.keys():
            cell[name].data = signs[name] * u
