"""Reverse passes that only look: they leave every `.grad` as it is."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np

from tinygrad_rnn.engine.graph import Array, Value, describe
from tinygrad_rnn.engine.ops.shapes import Piece, merge
from tinygrad_rnn.engine.reverse import backpropagate, hand_back
from tinygrad_rnn.engine.tensor import Tensor

Report: TypeAlias = Callable[[Tensor, int, Value], None]


def seed_of(loss: Tensor) -> Array:
    """1 for a loss. Anything larger must have been given a gradient by `backward`."""
    if not loss.requires_grad:
        raise ValueError(
            f"nothing behind {describe(loss)} needs a gradient. Make an input a tg.Parameter, and "
            "compute outside tg.no_grad()."
        )
    if loss.op and loss._grad is not None:
        return np.asarray(loss._grad)
    if loss.size != 1:
        raise ValueError(
            f"{describe(loss)} is not a single number, so its gradient is not defined. Reduce it "
            "with .sum() or .mean()."
        )
    return np.ones(loss.shape, loss.dtype)


def gradients_of(
    loss: Tensor, report: Report | None = None, data: Iterable[Tensor] = ()
) -> dict[Tensor, Value]:
    """Every gradient behind `loss`, and what its users hand to `data`, which asked for none."""
    with np.errstate(all="ignore"):  # an overflow is what the caller has come to see
        gradients = backpropagate(loss, seed_of(loss), report=report)
        extra = {x for x in data if not x.requires_grad and x.dtype.kind == "f"}
        sums = Sums()
        for node, upstream in gradients.items() if extra else ():
            if not extra.isdisjoint(node.inputs):
                for position, gradient in hand_back(node, upstream, extra):
                    sums.add(node.inputs[position], gradient)
                    if report:
                        report(node, position, gradient)
        return gradients | {x: sums.total(x, x.shape) for x in extra if x in sums}


class Sums:
    """Running totals of gradients. Pieces wait to be merged, which keeps the time linear."""

    def __init__(self) -> None:
        self._whole: dict[Hashable, Value] = {}
        self._pieces: dict[Hashable, list[Piece]] = defaultdict(list)

    def add(self, key: Hashable, gradient: Value) -> None:
        if isinstance(gradient, Piece):
            self._pieces[key].append(gradient)
        else:
            self._whole[key] = self._whole[key] + gradient if key in self._whole else gradient

    def total(self, key: Hashable, shape: tuple[int, ...]) -> Array:
        if key in self._pieces:
            self.add(key, merge(self._pieces.pop(key), shape))
        return np.asarray(self._whole[key])

    def keys(self) -> list[Any]:
        return list({**self._whole, **self._pieces})

    def __contains__(self, key: Hashable) -> bool:
        return key in self._whole or key in self._pieces


def norm(x: Value) -> float:
    """The Euclidean norm, also of a gradient so small or large that its square is not a float."""
    x = np.asarray(x, np.float64)
    largest = float(np.abs(x).max(initial=0))
    return largest * float(np.linalg.norm(x / largest)) if 0 < largest < np.inf else largest
