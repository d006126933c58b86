"""`jit` and `source`."""

from __future__ import annotations

import functools
import inspect
import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.call import Call
from tinygrad_rnn.compiler.expansion import expand
from tinygrad_rnn.compiler.listing import arrays_in, listing
from tinygrad_rnn.compiler.replay import Replay, program_builder
from tinygrad_rnn.compiler.surroundings import Surroundings
from tinygrad_rnn.compiler.tape import Entry
from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.losses import cross_entropy
from tinygrad_rnn.engine.ops.products import linear

Function = Callable[..., Any]
MOST_RECORDINGS = 64  # for one function; the one unused for longest goes first
_RECORDINGS_BEFORE_WARNING = 8


def jit(f: Function | None = None, *, backend: str = "auto") -> Function:
    """Record `f` once for each set of input shapes and dtypes, and replay it from then on.

    `f` may call `backward()`, clip gradients and step an optimiser. Parameters, `.grad` and the
    optimiser's state end up as the plain call would leave them, and results come back as NumPy
    arrays. If a Python value that `f` reaches has changed, `f` is recorded again.

    `backend` is "numba", "numpy", or "auto" for Numba where it is installed.
    """
    if f is None:
        return functools.partial(jit, backend=backend)
    recordings, lock = _Recordings(f, backend), threading.RLock()

    @functools.wraps(f, updated=())
    def jitted(*args: Any, **options: Any) -> Any:
        mode = modes.current.get()
        if mode.recorder or mode.in_transform:  # they need to see the ops
            return f(*args, **options)
        with lock:
            return recordings.run(args, options, mode.building_graph)

    jitted.recordings = recordings  # type: ignore[attr-defined]
    return jitted


class _Recordings:
    """A function's replays, by the call and the surroundings that each was recorded for."""

    def __init__(self, f: Function, backend: str) -> None:
        self.f, self.build = f, program_builder(backend)
        self.kept: dict[Any, tuple[Surroundings, Replay]] = {}  # in the order of last use
        self.latest: dict[Any, tuple[Surroundings, Replay]] = {}  # by the call alone
        self.numbers_vary = True
        self.in_a_row = 0

    def __len__(self) -> int:
        return len(self.kept)

    def run(self, args: Any, options: dict[str, Any], building_graph: bool) -> Any:
        key: Any = [(x.shape, x.dtype) for x in args if type(x) is np.ndarray]
        arrays = args
        if options or len(key) < len(args):
            call = Call(args, options, numbers_vary=self.numbers_vary)
            key, arrays = call.key, call.arrays
        key = (building_graph, *key)
        surroundings, replay = self.latest.get(key) or (None, None)
        if not (surroundings and replay and surroundings.unchanged() and replay.applies()):
            call = Call(args, options, numbers_vary=self.numbers_vary)
            try:
                replay = self._find_or_record(key, call)
            except Exception:
                if not call.numbers:
                    raise
                # A number that steers Python code, as in range(n), must be part of the tape.
                Call(args, options, numbers_vary=False).record_twice(self.f)
                self.numbers_vary = False
                return self.run(args, options, building_graph)
        else:
            self.in_a_row = 0
        try:
            return replay(arrays)
        except Exception as error:
            failure = error
        # Nothing has been stored. A recording on the same values fails in the engine's own words.
        Call(args, options, numbers_vary=self.numbers_vary).record_twice(self.f)
        raise failure

    def _find_or_record(self, key: Any, call: Call) -> Replay:
        surroundings = Surroundings(self.f, call.fixed)
        matches = [
            k for k, (_, r) in self.kept.items() if k[:2] == (key, surroundings.key) and r.applies()
        ]
        if matches:
            _, replay = self.kept.pop(matches[0])
        else:
            tape, surroundings = call.record_twice(self.f)
            replay = Replay(tape, self.build)
            self._warn_if_always_recording(surroundings, call)
        self.kept[key, surroundings.key, replay] = self.latest[key] = surroundings, replay
        if len(self.kept) > MOST_RECORDINGS:
            oldest = next(iter(self.kept))
            if self.kept.pop(oldest) is self.latest.get(oldest[0]):
                del self.latest[oldest[0]]
        return replay

    def _warn_if_always_recording(self, surroundings: Surroundings, call: Call) -> None:
        self.in_a_row += 1
        if self.in_a_row == _RECORDINGS_BEFORE_WARNING:
            previous, _ = next(reversed(self.kept.values()))
            warnings.warn(
                f"tg.jit has recorded {self.in_a_row} calls in a row, because "
                f"{surroundings.difference(previous)} keeps changing. That is slower than no jit. "
                "Pass what changes as an array, and pad sequences to a few lengths.",
                stacklevel=5,
            )


def source(f: Function, *example_args: Any) -> str:
    """What `f` computes for arguments of these shapes, as a NumPy program that runs by itself.

    The Tensors that `f` closes over become globals at the end, with their present values.
    """
    declared = inspect.signature(getattr(f, "forward", f)).parameters.values()
    names = [p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names += [f"arg{i}" for i in range(len(names), len(example_args))]

    def written(*, numbers_vary: bool) -> str:
        call = Call(example_args, {}, numbers_vary=numbers_vary)
        parameters = dict(zip(names, call.tree[0], strict=False))
        call.names = [name for p, tree in parameters.items() for name, _ in arrays_in(tree, p)]
        tape, _ = call.record_twice(f)
        expand(tape, _spelled_out)
        title = getattr(f, "__name__", type(f).__name__).replace("<lambda>", "f")
        return listing(tape, title, parameters, call.converted)

    try:
        return written(numbers_vary=True)
    except TypeError:  # a number that steers Python code, as in range(n), is written in
        return written(numbers_vary=False)


def _spelled_out(entry: Entry) -> Function | None:
    """These two read better as their parts."""
    return entry.op.forward if entry.op and entry.op in (linear, cross_entropy) else None
