"""`Module`: an object that owns parameters and other modules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.tensor import Parameter, Tensor


class Module:
    """Assign parameters and modules to attributes, alone or in lists and dicts; write `forward`."""

    training = True

    def forward(self, *args: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def __call__(self, *args: Any, **options: Any) -> Any:
        with modes.using(modules=(*modes.current.get().modules, self)):
            return self.forward(*args, **options)

    def __setattr__(self, name: str, value: Any) -> None:
        if _is_parameter(value) and value.name is None:
            value.name = name
        super().__setattr__(name, value)

    def _members(self) -> Iterator[tuple[str, Module | Tensor]]:
        """Every module and parameter in this one with its dotted path, a shared one only once."""
        seen: set[int] = set()

        def walk(path: str, member: Any) -> Iterator[tuple[str, Module | Tensor]]:
            if id(member) in seen:
                return
            seen.add(id(member))
            if isinstance(member, Module) or _is_parameter(member):
                yield path, member
            inside = vars(member) if isinstance(member, Module) else member
            if isinstance(inside, dict | list | tuple):
                for key, child in inside.items() if isinstance(inside, dict) else enumerate(inside):
                    yield from walk(f"{path}.{key}" if path else str(key), child)

        return walk("", self)

    def named_modules(self) -> list[tuple[str, Module]]:
        return [(path, member) for path, member in self._members() if isinstance(member, Module)]

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        return [(path, member) for path, member in self._members() if isinstance(member, Tensor)]

    def parameters(self) -> list[Tensor]:
        return [parameter for _, parameter in self.named_parameters()]

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, mode: bool = True) -> Self:
        for _, module in self.named_modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)


def _is_parameter(x: Any) -> bool:
    return isinstance(x, Parameter) or (isinstance(x, Tensor) and x.requires_grad and not x.op)


def check_sizes(owner: Module, **sizes: Any) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 1:
            raise ValueError(
                f"{type(owner).__name__}: {name} must be a whole number of at least 1, not {size!r}"
            )
