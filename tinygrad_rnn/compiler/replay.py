"""Run a finished tape: fetch what it reads, compute, and only then store what it wrote."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Protocol

import numpy as np

from tinygrad_rnn.compiler.expansion import expand
from tinygrad_rnn.compiler.numpy_program import runnable
from tinygrad_rnn.compiler.products import merge_products
from tinygrad_rnn.compiler.recorder import ArgumentIsChanged
from tinygrad_rnn.compiler.tape import Tape
from tinygrad_rnn.engine.details.updates import store, stored_grad
from tinygrad_rnn.engine.graph import Array, Value, freeze, value_of
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.engine.trees import Tree, map_leaves

if TYPE_CHECKING:
    from tinygrad_rnn.compiler.native.memory import Workspace

Outputs = tuple[Sequence[Array], Sequence[Array], Sequence[Array | None]]


class Program(Protocol):
    def __call__(self, arguments: Sequence[Value]) -> Outputs:
        """The results, the new `.data` (read-only) and the new `.grad`, in arrays of their own."""


class Backend:
    """Builds the programs of one jitted function, and holds what they share."""

    def __init__(self, name: str) -> None:
        if name not in ("auto", "numpy", "numba"):
            raise ValueError(f"backend must be 'auto', 'numpy' or 'numba', not {name!r}")
        self.name = name
        self.has_numba = name != "numpy" and find_spec("numba") is not None
        if name == "numba" and not self.has_numba:
            raise ImportError(
                """backend='numba' needs the [fast] extra: pip install "tinygrad-rnn[fast]\""""
            )
        self.lock = threading.RLock()  # The programs share their memory, so callers take turns.
        self.workspace: Workspace | None = None
        self.weight_copies: dict[Tensor, Tensor] = {}  # Backward replays read these.

    def make_room(self) -> None:
        if self.workspace:
            self.workspace.make_room()

    def build(self, tape: Tape) -> Program:
        if not self.has_numba:
            return _numpy_program(tape)
        if reason := _why_numba_cannot_run():
            if self.name == "numba":
                raise RuntimeError(
                    f"backend='numba' cannot run here: {reason}. Use backend='auto'."
                )
            warnings.warn(f"tg.jit replays with NumPy, which is slower: {reason}.", stacklevel=1)
            return _numpy_program(tape)
        from tinygrad_rnn.compiler.native.memory import Workspace
        from tinygrad_rnn.compiler.native.program import NativeProgram

        self.workspace = self.workspace or Workspace()
        return NativeProgram(tape, self.workspace).run


def _numpy_program(tape: Tape) -> Program:
    run = runnable(tape)
    reads = list(tape.reads)
    first_value = len(tape.results)
    first_grad = first_value + sum(field == "data" for _, field in tape.writes)

    def program(arguments: Sequence[Value]) -> Outputs:
        held = [value_of(x) if field == "data" else stored_grad(x) for x, field in reads]
        outputs = [np.array(x) for x in run(*map(np.asarray, arguments), *held)]
        values = [freeze(x) for x in outputs[first_value:first_grad]]
        return outputs[:first_value], values, outputs[first_grad:]

    return program


@cache
def _why_numba_cannot_run() -> str | None:
    try:
        import numba
    except (ImportError, OSError) as error:  # It may have been built for another NumPy.
        return f"Numba does not load ({error})"
    return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else None


class Replay:
    def __init__(self, tape: Tape, backend: Backend) -> None:
        expand(tape)
        merge_products(tape)
        self.program = backend.build(tape)
        self.result_tree = tape.result_tree
        self.returned_tree = tape.result_tree  # A subclass may give the tape further results.
        self.with_grad = [tensor for tensor, field in tape.reads if field == "grad"]
        self.without_grad = tape.found_without_grad
        self.updated = [tensor for tensor, field in tape.writes if field == "data"]
        self.differentiated = [tensor for tensor, field in tape.writes if field == "grad"]
        self.differentiated += tape.left_without_grad
        self.no_grads = [None] * len(tape.left_without_grad)

    def applies(self) -> bool:
        """Adding to a gradient and starting one are different tapes."""
        for tensor in self.with_grad:
            if stored_grad(tensor) is None:
                return False
        for tensor in self.without_grad:  # noqa: SIM110 (`all` is slower, and this runs often)
            if stored_grad(tensor) is not None:
                return False
        return True

    def check_arguments(self, given: Sequence[Value]) -> None:
        """An argument may be the very Tensor that the function updates under another name."""
        for index, x in enumerate(given):
            if isinstance(x, Tensor) and any(x is tensor for tensor in self.updated):
                raise ArgumentIsChanged(index)

    def arguments_from(self, given: Sequence[Value]) -> Sequence[Value]:
        """What `run` takes in the place of arguments that may be Tensors."""
        return [value_of(x) for x in given]

    def run(self, arguments: Sequence[Value]) -> Tree:
        results, values, grads = self.program(arguments)
        if self.no_grads:
            grads = [*grads, *self.no_grads]
        store(self.updated, values, self.differentiated, grads)
        return results[0] if self.result_tree is ... else arranged(self.result_tree, results)


def arranged(tree: Tree, results: Sequence[Value]) -> Tree:
    """The results in the tuples, lists and dicts that the function returned."""
    rest = iter(results)
    return map_leaves(lambda x: next(rest) if x is ... else x, tree)
