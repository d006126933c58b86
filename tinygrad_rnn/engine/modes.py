"""The settings that ops read as they run. Each thread has its own."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def using(**changes: Any) -> Iterator[None]:
    """Change some modes for the length of a `with` block."""
    token = current.set(current.get()._replace(**changes))
    try:
        yield
    finally:
        current.reset(token)


@contextmanager
def no_grad() -> Iterator[None]:
    """Compute values only: results keep no link to their inputs, so memory stays flat."""
    with using(building_graph=False):
        yield


@contextmanager
def step(t: int) -> Iterator[None]:
    """Put what is computed inside into time step `t`, for pictures and timelines."""
    with using(step=operator.index(t)):
        yield
