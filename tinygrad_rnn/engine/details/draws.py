"""Undoing random draws, for those who run a user's function more often than the user did."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

# A NumPy Generator or RandomState, a random.Random, or one of the modules np.random and random.
RandomSource: TypeAlias = Any


def global_sources() -> list[RandomSource]:
    return [np.random, random]


def state_of(source: RandomSource) -> Any:
    if hasattr(source, "bit_generator") and hasattr(source.bit_generator, "state"):
        return source.bit_generator.state
    if hasattr(source, "get_state"):
        return source.get_state()
    return source.getstate()


def restore(source: RandomSource, state: Any) -> None:
    if hasattr(source, "set_state"):
        source.set_state(state)
    elif hasattr(source, "setstate"):
        source.setstate(state)
    else:
        source.bit_generator.state = state


@contextmanager
def rewinding(sources: Iterable[RandomSource]) -> Iterator[None]:
    """After the block, these sources give the same numbers again that they gave inside it."""
    states = [(source, state_of(source)) for source in sources]
    try:
        yield
    finally:
        for source, state in states:
            restore(source, state)
