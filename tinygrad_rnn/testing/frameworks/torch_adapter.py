"""A PyTorch function, `autograd.Function` or module, as the checker needs it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.trees import Tree, leaves, map_leaves, number_lists_as_arrays
from tinygrad_rnn.testing.arguments import count_required_arguments
from tinygrad_rnn.testing.flat import is_float
from tinygrad_rnn.testing.frameworks.interface import Adapter, Call
from tinygrad_rnn.testing.frameworks.torch_call import TorchCall
from tinygrad_rnn.testing.frameworks.torch_state import CapturedState, global_settings


def adapt(f: Callable[..., Any]) -> Adapter:
    return TorchAdapter(f)


class TorchAdapter(Adapter):
    framework = "torch"
    no_gradient = (
        "no gradient arrives: a backward returns None for it, or detach(), .data or no_grad() cuts "
        "the graph. If it should have none, set requires_grad=True on the other inputs only."
    )

    def __init__(self, f: Callable[..., Any]) -> None:
        super().__init__(f)
        self.namespace = {"torch": torch}
        owner: Any = getattr(f, "__self__", f)  # `Function.apply` or `module.forward` has one.
        self.module = owner if isinstance(owner, torch.nn.Module) else None
        if _is_subclass(owner, torch.autograd.Function):
            self.f = owner.apply
            self.rule = owner.__name__
            self.declared = owner.forward
            if owner.setup_context is torch.autograd.Function.setup_context:
                self.declared = partial(owner.forward, None)  # Its first argument is `ctx`.

    @contextmanager
    def calling(self, inputs: tuple[Tree, ...], dtype: str) -> Iterator[Call]:
        if inspect.isclass(self.f):
            raise TypeError(f"expected a module, not its class. Write {self.f.__name__}(...).")
        precision = getattr(torch, dtype)
        earlier, state = CapturedState(precision), CapturedState(precision)
        with global_settings(precision):
            call = TorchCall(self.f, self.declared, _as_tensors(inputs), state)
            try:
                call.run_capturing(earlier, self.module)
            finally:
                earlier.restore()
            try:
                call.run_capturing(state, self.module)
                # A tensor that only one of the two calls used was made by that call.
                state.keep_only(set(earlier.tensors))
                call.add_parameters()
                call.choose_outputs()
                yield call
            finally:
                state.restore()

    def array_source(self, array: Array) -> str:
        """The source keeps the array from being contiguous, since a fault may depend on that."""
        needs_gradient = ", requires_grad=True" if is_float(array) else ""
        if array.flags.c_contiguous:
            return f"torch.tensor({array.tolist()}{needs_gradient})"
        if array.flags.f_contiguous:
            axes = tuple(reversed(range(array.ndim)))
            return self.array_source(array.T) + (".T" if array.ndim == 2 else f".permute{axes}")
        # PyTorch has no arrays that lie backwards, so this one has gaps instead.
        return f"{self.array_source(array.copy())}.repeat_interleave(2, 0)[::2]"

    def source_name(self, name: str | None) -> str:
        if name is None and self.module is not None:
            return "module"
        if name is None and self.rule:
            return self.rule
        return super().source_name(name)

    def built(self, name: str) -> tuple[Adapter, str] | None:
        if not _is_subclass(self.f, torch.nn.Module):
            return None
        count = count_required_arguments(partial(inspect.getattr_static(self.f, "__init__"), None))
        error: Exception | None = None
        for sizes in (list(range(2, 2 + count)), [2] * count):  # Some sizes must be equal.
            source = f"{name}({', '.join(map(str, sizes))})"
            try:
                with torch.random.fork_rng(devices=[]):
                    torch.default_generator.manual_seed(0)
                    module = self.f(*sizes)
                return TorchAdapter(module), f"torch.manual_seed(0)\nmodule = {source}"
            except Exception as raised:
                error = raised
        raise ValueError(
            f"cannot build {name}: {source} raised {type(error).__name__}: {error}. Build one "
            "yourself, and check that."
        )

    def feature_sizes(self) -> list[int]:
        if self.module is None:
            return []
        sizes = [size for p in self.module.parameters() for size in reversed(p.shape)]
        for part in self.module.modules():
            sizes += [getattr(part, name, None) for name in ("input_size", "hidden_size")]
        return list(dict.fromkeys(size for size in sizes if isinstance(size, int)))


def _is_subclass(x: object, base: type) -> bool:
    return isinstance(x, type) and issubclass(x, base)


def _as_tensors(inputs: tuple[Tree, ...]) -> tuple[Tree, ...]:
    """Beside tensors, numbers and lists are settings. Without any, they are the inputs."""
    if any(isinstance(x, torch.Tensor) for x in leaves(inputs)):
        return inputs

    def as_tensor(x: object) -> object:
        return torch.tensor(np.array(x)) if isinstance(x, float | np.ndarray) else x

    return tuple(map_leaves(as_tensor, number_lists_as_arrays(inputs)))
