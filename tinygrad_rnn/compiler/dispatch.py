"""One call of a jitted function: replay a tape, record a new one, or call the function itself."""

from __future__ import annotations

import contextlib
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tinygrad_rnn.compiler.backward import DifferentiableReplay
from tinygrad_rnn.compiler.budget import Budget, cost_of, plain_call
from tinygrad_rnn.compiler.cache import Recording, Recordings
from tinygrad_rnn.compiler.call import ARRAYS, NUMBERS, Call, Kinds, quick_key
from tinygrad_rnn.compiler.captured import Assignment, CapturedState, Place
from tinygrad_rnn.compiler.external import collector_paused
from tinygrad_rnn.compiler.recorder import ArgumentIsChanged
from tinygrad_rnn.compiler.replay import Backend, Replay
from tinygrad_rnn.compiler.style import Style
from tinygrad_rnn.compiler.tape import Tape
from tinygrad_rnn.compiler.verifying import NumbersSteerPython, Precedent, verified_recording
from tinygrad_rnn.engine.graph import Value

_MISSES_BEFORE_WARNING = 8
_MAX_PRECEDENTS = 4


class Dispatcher:
    def __init__(self, f: Callable[..., Any], backend: str) -> None:
        self.f = f
        self.backend = Backend(backend)
        self.recordings = Recordings()
        self.budget = Budget()
        self.misses_in_a_row = 0
        # What earlier recordings have shown about the function.
        self.varying: Kinds = ARRAYS + NUMBERS
        self.fixed_positions: set[int] = set()
        self.external_places: dict[str, Place] = {}
        self.precedents: deque[Precedent] = deque(maxlen=_MAX_PRECEDENTS)
        self.why_numbers_are_fixed = ""
        self.why_unrolled = ""

    def run(self, args: tuple[Any, ...], keywords: dict[str, Any], building_graph: bool) -> Any:
        values: Sequence[Value] = args
        recording = self.recordings.latest((building_graph, quick_key(args, keywords)))
        if recording:
            self.misses_in_a_row = 0
        else:
            call = Call(args, keywords, self.varying, self.fixed_positions)
            if self.budget.is_spent() and not self._find(call, building_graph):
                with contextlib.suppress(Exception):  # It is undone, and recording will say why.
                    return self._call_plainly(call, building_graph)
            call, recording = self._recording_for(call, building_graph)
            values = recording.replay.arguments_from(call.values)

        self.budget.balance += recording.cost.saved_by_replay
        for attributes, name, value in recording.assignments:
            attributes[name] = value
        try:
            return recording.replay.run(values)
        except Exception as error:
            failure = error

        # Nothing has been stored. Running the function itself gives the plain call's error.
        plain = Call(args, keywords, ARRAYS, self.fixed_positions)
        plain.record(self.f, Style())
        if len(plain.values) == len(values):
            raise failure
        # Python's own arithmetic has succeeded on numbers for which NumPy's differs.
        plain, recording = self._recording_for(plain, building_graph)
        return recording.replay.run(recording.replay.arguments_from(plain.values))

    def _find(self, call: Call, building_graph: bool) -> Recording | None:
        return self.recordings.find((building_graph, call.key), lambda: self._capture(call))

    def _call_plainly(self, call: Call, building_graph: bool) -> Any:
        precedent = self._precedent_or_miss(call, (building_graph, call.outline()))
        newest = self.recordings.newest
        self.budget.count_plain_call(newest.cost)
        captured = precedent.captured if precedent else self._capture(call)
        return plain_call(self.f, call, captured, newest.replay.returned_tree)

    def _recording_for(self, call: Call, building_graph: bool) -> tuple[Call, Recording]:
        """A recording, and the call with those arguments fixed that turn out unable to vary."""
        try:
            recording = self._find(call, building_graph)
            if recording:
                self.misses_in_a_row = 0
            else:
                with collector_paused():
                    recording = self._record(call, (building_graph, call.outline()))
                self.recordings.keep((building_graph, call.key), recording)
            recording.replay.check_arguments(call.values)
            return call, recording
        except ArgumentIsChanged as error:
            self.fixed_positions.add(call.positions[error.index])
            return self._recording_for(call.varying_only(call.kinds), building_graph)
        except NumbersSteerPython as error:
            reason = str(error)
        found = self._recording_for(call.varying_only(ARRAYS), building_graph)
        # These lines are not reached if the numbers were simply bad input.
        self.varying = ARRAYS
        self.why_numbers_are_fixed = reason
        return found

    def _capture(self, call: Call) -> CapturedState:
        return CapturedState(self.f, call.fixed, self.external_places)

    def _precedent_or_miss(self, call: Call, outline: Hashable) -> Precedent | None:
        """A new length for a loop costs too little to count as a miss."""
        for precedent in self.precedents:
            if precedent.holds_for(outline):
                return precedent
        self._count_miss(call)
        return None

    def _record(self, call: Call, outline: Hashable) -> Recording:
        precedent = self._precedent_or_miss(call, outline)
        self.backend.make_room()
        if precedent and (tape := precedent.tape_for(self.f, call)):
            return self._compiled(tape, precedent.captured, [], verified=False)

        before = self._capture(call)
        style = Style(loops=True, differentiable=True)
        verified = verified_recording(self.f, call, self.external_places, before, style)
        self.why_unrolled = verified.why_unrolled
        if verified.tape.has_loops:  # Without a loop, other shapes usually mean other ops.
            self.precedents.appendleft(Precedent.of(verified, outline))
        assignments = verified.after.assignments_since(before)
        if not assignments:  # With None, it set something up, and does the same from then on.
            return self._compiled(verified.tape, verified.after, [])
        return self._compiled(verified.tape, before, assignments)

    def _compiled(
        self,
        tape: Tape,
        captured: CapturedState,
        assignments: list[Assignment],
        verified: bool = True,
    ) -> Recording:
        tape.forget_values()
        cost = cost_of(tape, verified=verified)
        self.budget.count_recording(cost)
        kind = DifferentiableReplay if tape.reverse_pass else Replay
        return Recording(captured, assignments, kind(tape, self.backend), cost)

    def _count_miss(self, call: Call) -> None:
        self.misses_in_a_row += 1
        if self.misses_in_a_row != _MISSES_BEFORE_WARNING or not self.recordings:
            return
        changing = self._capture(call).difference(self.recordings.newest.captured)
        advice = "Pass what changes as an array, and write a loop over time with tg.scan."
        if self.why_numbers_are_fixed:
            advice += f" Its numbers cannot vary, because {self.why_numbers_are_fixed}"
        if self.why_unrolled:
            advice += f" Its scan is recorded step by step, because {self.why_unrolled}."
        warnings.warn(
            f"tg.jit has had no tape for {self.misses_in_a_row} calls in a row, because {changing} "
            f"keeps changing. That is no faster than the plain call. {advice}",
            stacklevel=7,
        )
