"""Which loop's body a recorder is writing, and what that body may read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, NoReturn

from tinygrad_rnn.compiler.style import CannotLoop
from tinygrad_rnn.compiler.tape import Entry, Loop, row, stacked
from tinygrad_rnn.engine.graph import next_serial
from tinygrad_rnn.engine.tensor import Tensor

if TYPE_CHECKING:
    from tinygrad_rnn.compiler.recorder import Recorder


class Bodies:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.current: Loop | None = None  # The loop whose body is being recorded.
        self.were_tried = False
        self.last_states: set[Tensor] = set()  # The results of loops that are parts of a state.
        self._forward_of: dict[Loop, Loop] = {}  # For each reverse loop.
        self._saved: dict[tuple[Loop, Entry], Entry] = {}

    @contextmanager
    def inside(self, loop: Loop) -> Iterator[Loop]:
        """Record what the block computes as the body of this loop."""
        if self.current:
            self.give_up("its gradient is taken in the body of another")
        self.current = loop
        try:
            yield loop
        finally:
            self.current = None

    def new(self, steps: int, *, reverse: bool) -> AbstractContextManager[Loop]:
        return self.inside(Loop(len(self.recorder.tape.entries), steps, reverse))

    def new_reverse(self, forward: Loop) -> AbstractContextManager[Loop]:
        loop = Loop(len(self.recorder.tape.entries), forward.steps, not forward.reverse)
        self._forward_of[loop] = forward
        return self.inside(loop)

    def note_last_state(self, part: Tensor) -> None:
        """In the plain call it is a node of the last step, and may be a view of another array."""
        self.last_states.add(part)
        if part.stands_for_array:
            self.recorder.views.read_only_before = next_serial()

    def saved_for_this_step(self, entry: Entry) -> Entry:
        """A reverse loop reads a value of the forward loop from a stack of all its steps."""
        loop, forward, entries = self.current, entry.loop, self.recorder.tape.entries
        if not loop or not forward or self._forward_of.get(loop) != forward:
            self.give_up("a value of its body is used outside it")
        if (loop, entry) not in self._saved:
            saved = entry.beside(stacked, [entry], (loop.steps, *entry.shape), loop=forward)
            self._saved[loop, entry] = saved.beside(row, [saved], entry.shape, loop=loop)
            for made in (saved, self._saved[loop, entry]):
                made.position, made.backward = len(entries), True
                entries.append(made)
        return self._saved[loop, entry]

    def give_up(self, reason: str, *, last_step: bool = False) -> NoReturn:
        """Have the function recorded again, with its scans unrolled or their last steps apart."""
        self.recorder.refusals.append(CannotLoop(reason, last_step))
        raise self.recorder.refusals[-1]
