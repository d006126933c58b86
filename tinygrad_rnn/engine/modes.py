"""The settings that ops read as they run. Each thread has its own."""

from __future__ import annotations

import operator
from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, Protocol


class Recorder(Protocol):
    """The compiler's hook. It sees every op, and every use of `.data` and `.grad`."""

    def op(
        self, op: Any, inputs: tuple[Any, ...], options: dict[str, Any], result: Any
    ) -> None: ...
    def read(self, tensor: Any, field: Literal["data", "grad"]) -> Any: ...
    def write(self, tensor: Any, field: Literal["data", "grad"], value: Any) -> None: ...


class Modes(NamedTuple):
    building_graph: bool = True
    step: int | None = None
    modules: tuple[Any, ...] = ()  # the modules being called, outermost first
    in_transform: bool = False
    in_reverse_pass: bool = False
    recorder: Recorder | None = None


current = ContextVar("modes", default=Modes())  # noqa: B039 (a tuple is safe to share)


class using(ContextDecorator):
    """Change some modes for the length of a `with` block, or of a function that it decorates."""

    def __init__(self, **changes: Any) -> None:
        self.changes = changes

    def __enter__(self) -> None:
        self.token = current.set(current.get()._replace(**self.changes))

    def __exit__(self, *exception: object) -> None:
        current.reset(self.token)

    def _recreate_cm(self) -> using:
        return using(**self.changes)  # a decorated function may call itself


def no_grad() -> using:
    """Compute values only: results keep no link to their inputs, so memory stays flat."""
    return using(building_graph=False)


def step(t: int) -> using:
    """Put what is computed inside into time step `t`, for pictures and timelines."""
    return using(step=operator.index(t))
