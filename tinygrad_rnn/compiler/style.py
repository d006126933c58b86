"""The ways in which a function can be recorded, and how a `scan` asks for another."""

from __future__ import annotations

from typing import NamedTuple

_MAX_LAST_STEPS = 3


class CannotLoop(Exception):
    """A `scan` must be recorded in another way: with its last step apart, or else unrolled."""

    def __init__(self, reason: str, last_step: bool = False) -> None:
        super().__init__(reason)
        self.last_step = last_step


class Style(NamedTuple):
    """How to record. The default puts every step of a `scan` on the tape."""

    loops: bool = False
    last_steps_apart: int = 0  # This many steps of each `scan` come after its loop.
    shortened: bool = False  # Whether a `scan` is only its first steps, for comparing two runs.
    named: bool = False  # Whether entries get their Tensors' names. That keeps every value alive.
    differentiable: bool = False  # Whether results that need a gradient get a reverse pass too.

    def after(self, failure: CannotLoop) -> Style:
        """The style to try next."""
        if failure.last_step and self.last_steps_apart < _MAX_LAST_STEPS:
            return self._replace(last_steps_apart=self.last_steps_apart + 1)
        return self._replace(loops=False)


SHORTENED = Style(loops=True, shortened=True)
