"""The settings that ops read as they run. Each thread has its own."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Generator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar, cast, overload

if TYPE_CHECKING:
    from tinygrad_rnn.engine.graph import Value
    from tinygrad_rnn.engine.primitive import Primitive
    from tinygrad_rnn.engine.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


class Recorder(Protocol):
    """The compiler's hook. It sees every op, every `scan`, and every use of a value."""

    @property
    def keeps_loops(self) -> bool: ...
    def scan(
        self, f: Callable[..., Any], state: Any, xs: Any, steps: Sequence[int], times: range
    ) -> tuple[Any, Any]: ...
    def op(
        self, op: Primitive, inputs: tuple[Value, ...], options: dict[str, Any], result: Tensor
    ) -> None: ...
    def read(self, tensor: Tensor, field: Literal["data", "grad", "value"]) -> Value: ...
    def write(self, tensor: Tensor, field: Literal["data", "grad"], value: Value) -> None: ...


class Modes(NamedTuple):
    building_graph: bool = True
    step: int | None = None
    modules: tuple[Any, ...] = ()  # The modules being called, outermost first.
    in_transform: bool = False
    in_reverse_pass: bool = False
    recorder: Recorder | None = None
    outer: Any = None  # The Modes to go back to at the end of the `with` block.


current = ContextVar("modes", default=Modes())  # noqa: B039 (a tuple is safe to share)


class using:
    """Change some modes for the length of a `with` block, or of a function that it decorates.

    The object itself remembers nothing, so it may be entered again, from any thread.
    """

    def __init__(self, **changes: Any) -> None:
        self.changes = changes

    def applied_to(self, outer: Modes) -> Modes:
        return outer._replace(outer=outer, **self.changes)

    def __enter__(self) -> None:
        current.set(self.applied_to(current.get()))

    def __exit__(self, *exception: object) -> None:
        current.set(current.get().outer or Modes())

    def __call__(self, f: Function) -> Function:
        if inspect.isasyncgenfunction(f):
            raise TypeError(
                f"{f.__name__} is an asynchronous generator, which this cannot decorate. Use a "
                "`with` block inside it, around each part that has no `yield`."
            )

        def function(*args: Any, **keywords: Any) -> Any:
            with self:
                return f(*args, **keywords)

        def generator(*args: Any, **keywords: Any) -> Any:
            return (yield from self._between_yields(f(*args, **keywords)))

        async def coroutine(*args: Any, **keywords: Any) -> Any:
            with self:
                return await f(*args, **keywords)

        wrapper: Callable[..., Any] = function
        if inspect.isgeneratorfunction(f):
            wrapper = generator
        elif inspect.iscoroutinefunction(f):
            wrapper = coroutine
        return cast(Function, functools.wraps(f)(wrapper))

    def _between_yields(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Run a generator in these modes, and give the caller its own modes back at each yield."""
        resume: Callable[[Any], Any] = generator.send
        received = None
        open_block = None  # The generator's modes, if it yielded inside a `with` block of its own.
        while True:
            callers = current.get()
            changed = self.applied_to(callers)
            current.set(open_block or changed)
            try:
                item = resume(received)
            except StopIteration as stop:
                return stop.value
            finally:
                open_block = None if current.get() is changed else current.get()
                current.set(callers)
            try:
                resume, received = generator.send, (yield item)
            except BaseException as error:  # The caller used `throw()` or `close()`.
                resume, received = generator.throw, error


@overload
def no_grad() -> using: ...
@overload
def no_grad(f: Function) -> Function: ...
def no_grad(f: Callable[..., Any] | None = None) -> Any:
    """Compute values only: results keep no link to their inputs, so memory stays flat.

    Use it in a `with` block, or as the decorator of a function or a generator.

    >>> w = tg.Parameter(2.0)
    >>> with tg.no_grad():
    ...     y = w * w
    >>> y.requires_grad
    False
    """
    without_graph = using(building_graph=False)
    if f is None:
        return without_graph
    if not callable(f):
        raise TypeError(f"no_grad takes a function or nothing, not {f!r}. Write tg.no_grad().")
    return without_graph(f)


def step(t: int) -> using:
    """Put what is computed inside into time step `t`, for pictures and timelines.

    >>> with tg.step(3):
    ...     h = tg.Tensor(1.0) * 2
    >>> h.step
    3
    """
    return using(step=operator.index(t))
