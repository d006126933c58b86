"""Finding random draws that a tape does not hold, and that a replay would therefore not make."""

from __future__ import annotations

import pickle
import random
from collections.abc import Iterable

import numpy as np

from tinygrad_rnn.compiler.captured import CapturedState
from tinygrad_rnn.compiler.tape import Entry, is_built_in
from tinygrad_rnn.engine.details.draws import RandomSource, rewinding, state_of
from tinygrad_rnn.engine.ops.logic import random_like


def random_sources(captured: CapturedState) -> list[RandomSource]:
    return [np.random, random, *captured.generators]


def states_of(sources: list[RandomSource]) -> list[bytes]:
    return [pickle.dumps(state_of(source)) for source in sources]


def states_after(effects: Iterable[Entry], sources: list[RandomSource]) -> list[bytes]:
    """Where these ops leave the sources. If a run left them elsewhere, it made other draws too."""
    with rewinding(sources), np.errstate(all="ignore"):
        for entry in effects:
            if entry.op is random_like or (entry.op and not is_built_in(entry.op)):
                inputs = [x.example if type(x) is Entry else x for x in entry.inputs]
                entry.op.forward(*inputs, **entry.options)
        return states_of(sources)
