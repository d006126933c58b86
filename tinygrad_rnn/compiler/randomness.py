"""Finding random draws that a tape does not hold, and that a replay would therefore not make."""

from __future__ import annotations

import pickle
from collections.abc import Iterable

import numpy as np

from tinygrad_rnn.compiler.captured import CapturedState
from tinygrad_rnn.compiler.tape import Entry, is_built_in
from tinygrad_rnn.engine.details.draws import global_sources, restore, state_of
from tinygrad_rnn.engine.ops.logic import random_like


class Draws:
    """A `with` block whose draws from the sources that a function reaches are noted, and undone."""

    def __init__(self, captured: CapturedState) -> None:
        self._sources = [*global_sources(), *captured.generators]
        self._start = [state_of(source) for source in self._sources]
        self._start_bytes = list(map(pickle.dumps, self._start))
        self._end_bytes = self._start_bytes

    def __enter__(self) -> Draws:
        return self

    def __exit__(self, *exception: object) -> None:
        self._end_bytes = [pickle.dumps(state_of(source)) for source in self._sources]
        if self._end_bytes != self._start_bytes:
            for source, state in zip(self._sources, self._start, strict=True):
                restore(source, state)

    def are_those_of(self, effects: Iterable[Entry]) -> bool:
        """Whether running these ops leaves the sources where the block left them."""
        drawing = [x for x in effects if x.op is random_like or (x.op and not is_built_in(x.op))]
        after_block = self._end_bytes
        if not drawing:
            return after_block == self._start_bytes
        with self, np.errstate(all="ignore"):
            for entry in drawing:
                assert entry.op
                inputs = [x.example if type(x) is Entry else x for x in entry.inputs]
                entry.op.forward(*inputs, **entry.options)
        return after_block == self._end_bytes
