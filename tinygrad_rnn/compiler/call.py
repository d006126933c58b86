"""One call of a user's function: which arguments a tape reads, and recording it faithfully."""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.recording import record, same_program
from tinygrad_rnn.compiler.surroundings import Surroundings
from tinygrad_rnn.compiler.tape import Entry, Tape
from tinygrad_rnn.engine.graph import Array, to_array
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.engine.trees import map_leaves

_NUMBERS = (int, float, np.number)


class Call:
    """Arguments, sorted into `arrays`, which vary between replays, and `fixed`, which do not."""

    def __init__(self, args: Any, options: dict[str, Any], *, numbers_vary: bool) -> None:
        self.arrays: list[Array] = []
        self.fixed: list[Any] = []
        self.numbers: list[int] = []  # which arrays stand for plain numbers
        self.converted: set[int] = set()  # those, and the ones that came as lists
        self.names: list[str] = []

        def sort(given: Any) -> Any:
            x = given
            if isinstance(x, _NUMBERS) and not isinstance(x, bool) and numbers_vary:
                self.numbers.append(len(self.arrays))
                x = np.array(x)
            elif isinstance(x, Tensor) and not x.requires_grad:
                x = x._value
            elif isinstance(x, list) and x and np.array(x).dtype.kind in "biuf":
                x = to_array(x)
            if not isinstance(x, np.ndarray):
                self.fixed.append(x)
                return None
            self.converted |= {len(self.arrays)} if isinstance(given, (list, *_NUMBERS)) else set()
            self.arrays.append(x)
            return ...

        self.tree = map_leaves(sort, (args, options))
        fixed = [repr(x) if x is None or np.isscalar(x) else id(x) for x in self.fixed]
        kinds = [(x.shape, x.dtype) for x in self.arrays]
        self.key = repr(self.tree), *self.numbers, None, *fixed, *kinds

    def record(self, f: Callable[..., Any]) -> Tape:
        def run(*tensors: Tensor) -> Any:
            for tensor, name in zip(tensors, self.names, strict=False):
                tensor.name = name
            varying, fixed = iter(tensors), iter(self.fixed)
            args, options = map_leaves(lambda x: next(varying if x is ... else fixed), self.tree)
            return f(*args, **options)

        tape = record(run, self.arrays)
        if _widens_float32(tape, {tape.arguments[i] for i in self.numbers}):
            raise TypeError("a plain number keeps float32 as it is, but an array would widen it")
        return tape

    def record_twice(self, f: Callable[..., Any]) -> tuple[Tape, Surroundings]:
        """The tape, once it is plain that replaying it does all that calling `f` would do."""
        name = getattr(f, "__name__", type(f).__name__)
        sources = [np.random, random, *Surroundings(f, self.fixed).generators]
        states = [_state(source) for source in sources]
        try:
            tape, settled = self.record(f), Surroundings(f, self.fixed)
            again, after = self.record(f), Surroundings(f, self.fixed)
            on_tape = [entry.options.get("rng") for entry in tape.effects]
            drew = any(
                pickle.dumps(_state(source)) != pickle.dumps(state) and source not in on_tape
                for source, state in zip(sources, states, strict=True)
            )
        finally:
            for source, state in zip(sources, states, strict=True):
                _restore(source, state)
        if settled.key != after.key:
            raise RuntimeError(
                f"{name} changes {settled.difference(after)} on every call, and a replay runs no "
                "Python. Pass the value in and return the new one, or keep it in a Tensor's .data."
            )
        if drew or not same_program(tape, again):
            raise RuntimeError(
                f"two recordings of {name} differ: it draws random numbers, reads the clock or "
                "the like, and a replay would repeat one value for ever. Pass the value in as an "
                "argument, or draw with tg.random_like."
            )
        return tape, after


def _widens_float32(tape: Tape, numbers: set[Entry]) -> bool:
    for entry in tape.entries if numbers else ():
        arrays = [source for source in entry.sources if source not in numbers]
        if len(arrays) < len(entry.sources):
            if not arrays:
                numbers.add(entry)
            elif entry.dtype != np.float32 and any(x.dtype == np.float32 for x in arrays):
                return True
    return False


def _state(source: Any) -> Any:
    if isinstance(source, np.random.Generator):
        return source.bit_generator.state
    return source.get_state() if hasattr(source, "get_state") else source.getstate()


def _restore(source: Any, state: Any) -> None:
    if isinstance(source, np.random.Generator):
        source.bit_generator.state = state
    else:
        (source.set_state if hasattr(source, "set_state") else source.setstate)(state)
