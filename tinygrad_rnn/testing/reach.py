"""What a function reaches beyond its arguments, and how a check borrows it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.graph import history
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.engine.trees import leaves


class Cut(NamedTuple):
    """A place where a value that needs a gradient left the graph."""

    tensor: Tensor
    how: str


class Reach:
    """The older tensors, modules and random generators that `call` uses, and its cuts.

    The graph shows most of them. To see behind `.data` and `detach()` too, one more call is made
    with this object as the engine's recorder.
    """

    def __init__(self, call: Callable[[], Any]) -> None:
        self.tensors: dict[Tensor, None] = {}  # an ordered set
        self.paths: dict[Tensor, str] = {}
        self.generators: dict[int, np.random.Generator] = {}
        self.cuts: list[Cut] = []
        self.uncut = False  # whether the call was watched to its end, and cut nothing
        self._modules: set[int] = set()
        self._now = next_serial()
        # Under a recorder item() and bool() raise. A true error will come again in the plain call.
        with suppress(Exception), modes.using(recorder=self):
            call()
            self.uncut = not self.cuts
        self._now = next_serial()
        outputs = [x for x in leaves(call()) if isinstance(x, Tensor)]
        self._note(outputs)
        if outputs:
            everything = Tensor(0)
            everything.inputs = tuple(outputs)
            for node in history(everything, since=self._now):
                self._note(node.inputs, node.options.values(), node.modules)

    def _note(self, inputs: Iterable[Any], options: Iterable[Any] = (), modules: Any = ()) -> None:
        for x in inputs:
            if isinstance(x, Tensor) and x.serial < self._now:
                self.tensors[x] = None
        self.generators |= {id(rng): rng for rng in generators_in(options)}
        for module in modules:
            if id(module) not in self._modules:
                self._modules.add(id(module))
                self.paths = {p: path for path, p in module.named_parameters()} | self.paths
                self._note(module.parameters())

    def op(self, op: Any, inputs: tuple[Any, ...], options: dict[str, Any], result: Any) -> None:
        self._note(inputs, options.values(), result.modules)
        if result.op is None and result.dtype.kind == "f":
            how = "detach()" if op.name == "identity" else "no_grad()"
            self.cuts += [Cut(x, how) for x in inputs if getattr(x, "requires_grad", False)]

    def read(self, tensor: Any, field: str) -> Any:
        self._note([tensor])
        if field == "data" and tensor.requires_grad:
            self.cuts.append(Cut(tensor, ".data"))
        return tensor._value if field == "data" else tensor._grad

    def write(self, tensor: Any, field: str, value: Any) -> None:
        self._note([tensor])


def next_serial() -> int:
    """Tensors made from now on have a larger serial number than this."""
    return Tensor(0).serial


def generators_in(options: Iterable[Any]) -> list[np.random.Generator]:
    return [option for option in options if isinstance(option, np.random.Generator)]


def with_same_draws(call: Callable[[], Any], generators: Iterable[Any]) -> Callable[[], Any]:
    """`call`, rewinding the generators after it: dropout then drops the same units each time."""
    states = [(rng.bit_generator, rng.bit_generator.state) for rng in generators]

    def repeatable() -> Any:
        try:
            return call()
        finally:
            for bits, state in states:
                bits.state = state

    return repeatable if states else call


@contextmanager
def borrowed(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Make these tensors float64 leaves, and afterwards exactly what they were."""
    fields = ("_value", "_grad", "requires_grad", "name", "op", "inputs")
    saved = {tensor: [getattr(tensor, field) for field in fields] for tensor in tensors}
    try:
        for tensor in saved:
            tensor._value, tensor.op, tensor.inputs = widened(tensor._value), None, ()
        yield
    finally:
        for tensor, values in saved.items():
            for field, value in zip(fields, values, strict=True):
                setattr(tensor, field, value)


def widened(array: Any) -> Any:
    return array.astype(np.float64) if array.dtype == np.float32 else array
