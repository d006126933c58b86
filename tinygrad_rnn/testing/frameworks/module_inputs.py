"""Finding the shapes that a module takes, by running it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from tinygrad_rnn.engine.trees import Tree
from tinygrad_rnn.testing.arguments import count_required_arguments
from tinygrad_rnn.testing.extra import st
from tinygrad_rnn.testing.frameworks.interface import DTYPES, Adapter
from tinygrad_rnn.testing.values import Domain, operands

MAX_TRIALS = 2000
TRIAL_LENGTHS = {"t": 7, "b": 11}  # Weights seldom have these, so nothing fits by chance.


class Inputs(NamedTuple):
    """The arrays that a module takes. Each has the same leading axes, and then its features."""

    axes: tuple[str, ...]
    features: tuple[int, ...]
    ends_in_a_pair: bool  # Whether the last two are one argument, as an LSTM's state is.
    min_side: int = 1  # The shortest that a leading axis may be.

    def draw(self, domain: Domain | Sequence[Domain]) -> st.SearchStrategy[tuple[Tree, ...]]:
        shapes = [",".join([*self.axes, str(size)]) for size in self.features]
        signature = ",".join(f"({shape})" for shape in shapes)
        return operands(signature, domain, min_side=self.min_side).map(self.as_arguments)

    def as_arguments(self, arrays: tuple[Tree, ...]) -> tuple[Tree, ...]:
        if self.ends_in_a_pair:
            return (*arrays[:-2], arrays[-2:])
        return arrays

    def fit(self, adapter: Adapter, lengths: dict[str, int]) -> bool:
        leading = [lengths[axis] for axis in self.axes]
        arrays = tuple(np.full((*leading, size), 0.5) for size in self.features)
        for dtype in DTYPES:
            with suppress(Exception), adapter.calling(self.as_arguments(arrays), dtype):
                return True
        return False


def inputs_of_module(adapter: Adapter) -> Inputs:
    """The first of the usual forms of input that the module runs on."""
    for inputs in islice(_candidates(adapter), MAX_TRIALS):
        if inputs.fit(adapter, TRIAL_LENGTHS) and inputs.fit(adapter, {"t": 3, "b": 2}):
            if inputs.fit(adapter, {"t": 1, "b": 1}):
                return inputs
            return inputs._replace(min_side=2)  # Batch normalisation refuses a batch of one.
    raise ValueError(
        'cannot tell which shapes this module takes. Give a signature, as "(b,3,n)", or call '
        "gradcheck with inputs of your own."
    )


def _candidates(adapter: Adapter) -> Iterator[Inputs]:
    count = max(count_required_arguments(adapter.declared), 1)
    sizes = _likely_sizes(adapter.feature_sizes())
    choices = islice(product(range(len(sizes)), repeat=count), MAX_TRIALS)
    for choice in sorted(choices, key=max):
        features = tuple(sizes[index] for index in choice)
        for axes in [("t", "b"), ("b",), ()]:
            # A pair comes first, because `h, c = state` also takes one array of length 2.
            if count > 1:
                yield Inputs(axes, (*features, features[-1]), ends_in_a_pair=True)
            yield Inputs(axes, features, ends_in_a_pair=False)


def _likely_sizes(stated: list[int]) -> list[int]:
    """A cell may stack up to four gates in one matrix, and join its input to its state."""
    hidden = [size // gates for size in stated for gates in (4, 3, 2) if size % gates == 0]
    inputs = [size - state for size in stated for state in [*hidden, *stated] if size > state]
    sizes = dict.fromkeys([*stated, *hidden, *inputs])
    return sorted(sizes, key=lambda size: size == 1)  # 1 is last, as it may fit by broadcasting.
