"""`Module`: an object that owns parameters and other modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.tensor import Parameter, Tensor
from tinygrad_rnn.state_dicts import assign_all, copy_all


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

    def named_modules(self) -> list[tuple[str, Module]]:
        return [(path, member) for path, member in _members(self) if isinstance(member, Module)]

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        return [(path, member) for path, member in _members(self) if isinstance(member, Tensor)]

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

    def state_dict(self) -> dict[str, Array]:
        """A copy of every parameter's numbers, by its path."""
        return copy_all(dict(self.named_parameters()))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Set every parameter or, if a name or a shape does not fit, none."""
        assign_all(dict(self.named_parameters()), state_dict)

    def extra_repr(self) -> str:
        """What to print in brackets after the class's name."""
        return ""

    def __repr__(self) -> str:
        lines: list[str] = []
        above: list[str] = []  # the paths of the modules around the current member
        for path, member in _members(self):
            above = [prefix for prefix in above if path.startswith(prefix)]
            label = f"{'  ' * len(above)}{path.removeprefix(above[-1])}: " if above else ""
            if isinstance(member, Module):
                count = sum(parameter.size for parameter in member.parameters())
                weights = f", {count:,} weight{'s' * (count > 1)}" if count else ""
                lines.append(f"{label}{type(member).__name__}({member.extra_repr()}){weights}")
                above.append(path and f"{path}.")
            else:
                lines.append(f"{label}{member.shape}")
        return "\n".join(lines)


def _members(module: Module) -> Iterator[tuple[str, Module | Tensor]]:
    """Every module and parameter in a module with its dotted path, a shared one only once."""
    seen: set[int] = set()
    pending: list[tuple[str, Any]] = [("", module)]
    while pending:
        path, member = pending.pop()
        if id(member) in seen:
            continue
        seen.add(id(member))
        if isinstance(member, Module) or _is_parameter(member):
            yield path, member
        inside = vars(member) if isinstance(member, Module) else member
        if isinstance(inside, dict | list | tuple):
            children = inside.items() if isinstance(inside, dict) else enumerate(inside)
            pending += [(f"{path}.{k}" if path else str(k), child) for k, child in children][::-1]


def _is_parameter(x: Any) -> bool:
    return isinstance(x, Parameter) or (isinstance(x, Tensor) and x.requires_grad and not x.op)


def check_sizes(owner: Module, **sizes: Any) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 1:
            raise ValueError(
                f"{type(owner).__name__}: {name} must be a whole number of at least 1, not {size!r}"
            )
