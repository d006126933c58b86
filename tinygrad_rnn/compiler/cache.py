"""A jitted function's replays, and finding the one that fits a call."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from tinygrad_rnn.compiler.backward import DifferentiableReplay
from tinygrad_rnn.compiler.budget import Budget, Cost, cost_of, plain_call
from tinygrad_rnn.compiler.call import ARRAYS, NUMBERS, Call, Kinds, quick_key
from tinygrad_rnn.compiler.captured import Assignment, CapturedState, Place
from tinygrad_rnn.compiler.external import collector_paused
from tinygrad_rnn.compiler.recorder import ArgumentIsChanged, Style
from tinygrad_rnn.compiler.replay import Backend, Replay
from tinygrad_rnn.compiler.tape import Tape
from tinygrad_rnn.compiler.verifying import NumbersSteerPython, Precedent, verified_recording
from tinygrad_rnn.engine.graph import Value

MAX_BYTES = 2**25  # For the tapes of one function. Past it, the one found longest ago is dropped.
_ALWAYS_KEPT = 4  # However large they are.
_MISSES_BEFORE_WARNING = 8


class _Recording(NamedTuple):
    captured: CapturedState  # The Python values with which it may be replayed.
    assignments: list[Assignment]  # The attributes that the function sets.
    replay: Replay
    cost: Cost

    def run(self, values: Sequence[Value]) -> Any:
        for attributes, name, value in self.assignments:
            attributes[name] = value
        return self.replay(values)


class _TooCostly(Exception):
    """No recording fits the call, and the earlier ones have not yet paid for another."""


class Recordings:
    def __init__(self, f: Callable[..., Any], backend: str) -> None:
        self.f = f
        self.backend = Backend(backend)
        self.budget = Budget()
        self.kept: list[tuple[Hashable, _Recording]] = []  # The one found last comes last.
        self.latest: dict[Hashable, _Recording] = {}  # For each kind of call, the one used last.
        self.misses_in_a_row = 0
        # What earlier recordings have shown about the function.
        self.varying: Kinds = ARRAYS + NUMBERS
        self.why_numbers_are_fixed = ""
        self.why_unrolled = ""
        self.fixed_positions: set[int] = set()
        self.external_places: dict[str, Place] = {}
        self.precedent: tuple[tuple[bool, Hashable], Precedent] | None = (
            None  # With the outline of its call.
        )

    def __len__(self) -> int:
        return len(self.kept)

    def run(self, args: tuple[Any, ...], keywords: dict[str, Any], building_graph: bool) -> Any:
        """Replay the function on these arguments, after recording it if need be."""
        call = None
        recording = self._latest((building_graph, quick_key(args, keywords)))
        if recording is None:
            call = Call(args, keywords, self.varying, self.fixed_positions)
            with contextlib.suppress(_TooCostly):
                call, recording = self._recording_for(call, building_graph, self.budget.is_spent())
        if recording is None:
            assert call
            _, last = self.kept[-1]
            with contextlib.suppress(Exception):  # It changed nothing, and a recording says why.
                return plain_call(self.f, call, last.replay, last.captured.generators)
            call, recording = self._recording_for(call, building_graph)

        self.budget.balance += recording.cost.saved_by_replay
        try:
            return recording.run(args if call is None else call.values)
        except Exception as error:
            failure = error

        # Nothing has been stored. Running the function itself gives the plain call's error.
        plain = Call(args, keywords, ARRAYS, self.fixed_positions)
        plain.record(self.f, Style())
        if call is not None and call.has_numbers():  # Python's arithmetic has succeeded.
            plain, recording = self._recording_for(plain, building_graph)
            return recording.run(plain.values)
        raise failure

    def _recording_for(
        self, call: Call, building_graph: bool, only_kept: bool = False
    ) -> tuple[Call, _Recording]:
        """A recording, and the call with those arguments fixed that turn out unable to vary."""
        key = (building_graph, call.key)
        try:
            recording = self._latest(key) or self._find(key, call)
            if not recording:
                self._count_miss(call)
                if only_kept:
                    self.budget.count_plain_call(self.kept[-1][1].cost)
                    raise _TooCostly
                with collector_paused():
                    recording = self._record(call, (building_graph, call.outline()))
                self._keep(key, recording)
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

    def _latest(self, key: Hashable) -> _Recording | None:
        recording = self.latest.get(key)
        if recording and recording.captured.unchanged() and recording.replay.applies():
            self.misses_in_a_row = 0
            return recording
        return None

    def _find(self, key: Hashable, call: Call) -> _Recording | None:
        """An older recording, which was made with the Python values that the function has now."""
        candidates = [i for i, (kept_key, _) in enumerate(self.kept) if kept_key == key]
        if not candidates:
            return None
        now = CapturedState(self.f, call.fixed, self.external_places)
        for i in candidates:
            _, kept = self.kept[i]
            if kept.captured.found == now.found and kept.replay.applies():
                del self.kept[i]
                return self._keep(key, kept._replace(captured=now))
        return None

    def _record(self, call: Call, outline: tuple[bool, Hashable]) -> _Recording:
        if self.backend.workspace:
            self.backend.workspace.make_room()
        if self.precedent and self.precedent[0] == outline:
            _, precedent = self.precedent
            if tape := precedent.tape_for(self.f, call):
                return self._compiled(tape, precedent.captured, [])

        before = CapturedState(self.f, call.fixed, self.external_places)
        style = Style(loops=True, differentiable=True)
        verified = verified_recording(self.f, call, self.external_places, before, style)
        self.why_unrolled = verified.why_unrolled
        if verified.tape.has_loops:  # Without a loop, other shapes usually mean other ops.
            self.precedent = outline, Precedent.of(verified)
        assignments = verified.after.assignments_since(before)
        if not assignments:  # With None, it set something up, and does the same from then on.
            return self._compiled(verified.tape, verified.after, [])
        return self._compiled(verified.tape, before, assignments)

    def _compiled(
        self, tape: Tape, captured: CapturedState, assignments: list[Assignment]
    ) -> _Recording:
        tape.forget_values()
        cost = cost_of(tape)
        self.budget.count_recording(cost)
        kind = DifferentiableReplay if tape.reverse_pass else Replay
        return _Recording(captured, assignments, kind(tape, self.backend), cost)

    def _keep(self, key: Hashable, recording: _Recording) -> _Recording:
        self.kept.append((key, recording))
        self.latest[key] = recording
        held = sum([kept.cost.bytes for _, kept in self.kept])
        while held > MAX_BYTES and len(self.kept) > _ALWAYS_KEPT:
            oldest_key, oldest = self.kept.pop(0)
            held -= oldest.cost.bytes
            if oldest is self.latest.get(oldest_key):
                del self.latest[oldest_key]
        return recording

    def _count_miss(self, call: Call) -> None:
        """Warn if no tape is ever used twice. A new length for a loop costs too little to count."""
        if (
            self.precedent
            and self.precedent[0][1] == call.outline()
            and self.precedent[1].captured.unchanged()
        ):
            return
        self.misses_in_a_row += 1
        if self.misses_in_a_row != _MISSES_BEFORE_WARNING or not self.kept:
            return
        _, previous = self.kept[-1]
        changing = CapturedState(self.f, call.fixed, self.external_places).difference(
            previous.captured
        )
        advice = "Pass what changes as an array, and write a loop over time with tg.scan."
        if self.why_numbers_are_fixed:
            advice += f" Its numbers cannot vary, because {self.why_numbers_are_fixed}"
        if self.why_unrolled:
            advice += f" Its scan is recorded step by step, because {self.why_unrolled}."
        warnings.warn(
            f"tg.jit has had no tape for {self.misses_in_a_row} calls in a row, because {changing} "
            f"keeps changing. That is no faster than the plain call. {advice}",
            stacklevel=5,
        )
