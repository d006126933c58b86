"""The recordings that a jitted function keeps, and finding the one that fits a call."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from tinygrad_rnn.compiler.budget import Cost
from tinygrad_rnn.compiler.captured import Assignment, CapturedState
from tinygrad_rnn.compiler.replay import Replay

MAX_BYTES = 2**24  # For the tapes of one function. Past it, the one found longest ago is dropped.
_ALWAYS_KEPT = 4  # However large they are.


class Recording(NamedTuple):
    captured: CapturedState  # The Python values with which it may be replayed.
    assignments: list[Assignment]  # The attributes that the function sets.
    replay: Replay
    cost: Cost


class Recordings:
    def __init__(self) -> None:
        self._kept: list[tuple[Hashable, Recording]] = []  # The one found last comes last.
        self._latest: dict[Hashable, Recording] = {}  # For each kind of call, the one used last.
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._kept)

    @property
    def newest(self) -> Recording:
        return self._kept[-1][1]

    def latest(self, key: Hashable) -> Recording | None:
        """The recording that this kind of call used last, if it still fits."""
        recording = self._latest.get(key)
        if recording and recording.captured.unchanged() and recording.replay.applies():
            return recording
        return None

    def find(self, key: Hashable, capture: Callable[[], CapturedState]) -> Recording | None:
        """Any recording for this kind of call that was made with the Python values of now."""
        if recording := self.latest(key):
            return recording
        candidates = [i for i, (kept_key, _) in enumerate(self._kept) if kept_key == key]
        if not candidates:
            return None
        now = capture()
        for i in candidates:
            _, kept = self._kept[i]
            if kept.captured.found == now.found and kept.replay.applies():
                self._drop(i)
                return self.keep(key, kept._replace(captured=now))
        return None

    def keep(self, key: Hashable, recording: Recording) -> Recording:
        self._kept.append((key, recording))
        self._latest[key] = recording
        self._bytes += recording.cost.bytes
        while self._bytes > MAX_BYTES and len(self._kept) > _ALWAYS_KEPT:
            self._drop(0)
        return recording

    def _drop(self, index: int) -> None:
        key, recording = self._kept.pop(index)
        self._bytes -= recording.cost.bytes
        if recording is self._latest.get(key):
            del self._latest[key]
