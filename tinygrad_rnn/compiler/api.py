"""`jit`."""

from __future__ import annotations

import functools
import pkgutil
import types
from collections.abc import Callable
from typing import Any

from tinygrad_rnn.compiler.dispatch import Dispatcher
from tinygrad_rnn.engine import modes

Function = Callable[..., Any]


def jit(f: Function | None = None, *, backend: str = "auto") -> Function:
    """Record `f` once for each set of input shapes and dtypes, and replay it from then on.

    `f` may call `backward()`, clip gradients and step an optimiser. Parameters, `.grad` and the
    optimiser's state end up as the plain call would leave them.

    >>> w = tg.Parameter(3.0)
    >>> @tg.jit(backend="numpy")
    ... def update(x):
    ...     w.grad = None
    ...     loss = (w * x - 1) ** 2
    ...     loss.backward()
    ...     w.data -= 0.25 * w.grad
    ...     return loss
    >>> update(1.0), update(1.0)
    (array(4.), array(1.))

    Results are NumPy arrays. But if `f` does not call `backward()`, a result that needs a gradient
    is a Tensor, and gradients flow through it into `f`'s parameters and arguments.

    `backend` is "numba", "numpy", or "auto" for Numba where it works.
    """
    if f is None:
        return functools.partial(jit, backend=backend)
    return Jitted(f, backend)


class Jitted:
    """What `jit` returns. It is called, copied and pickled like the function that it wraps."""

    __wrapped__: Function

    def __init__(self, f: Function, backend: str) -> None:
        if not callable(f):
            raise TypeError(f"tg.jit takes a function or a module, not a {type(f).__name__}")
        functools.update_wrapper(self, f, updated=())
        self.backend = backend
        self.dispatcher = Dispatcher(f, backend)
        self.recordings = self.dispatcher.recordings
        self._lock = self.dispatcher.backend.lock

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        mode = modes.current.get()
        if mode.recorder or mode.in_transform:  # They need to see the ops.
            return self.__wrapped__(*args, **keywords)
        with self._lock:
            return self.dispatcher.run(args, keywords, mode.building_graph)

    def __get__(self, instance: object, owner: type | None = None) -> Function:
        """In a class body, it becomes a method if the plain function would."""
        if instance is None or not isinstance(self.__wrapped__, types.FunctionType):
            return self
        return types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[type, tuple[Function, str]]:
        """A copy wraps a copy of the function, so a copied model's method uses its own weights."""
        name = getattr(self, "__qualname__", "")
        try:
            if pkgutil.resolve_name(f"{self.__module__}:{name}") is self:
                return name  # It is a decorated function, which is known by its name.
        except (ImportError, AttributeError, ValueError):
            pass
        return Jitted, (self.__wrapped__, self.backend)

    def __repr__(self) -> str:
        return f"jit({self.__wrapped__!r})"
