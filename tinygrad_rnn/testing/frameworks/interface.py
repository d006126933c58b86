"""What the checker asks of a framework. Only NumPy arrays in float64 cross this interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeAlias

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.trees import Tree
from tinygrad_rnn.testing.arguments import Label, name_of

DTYPES = ("float64", "float32")  # A function is checked in the first of these that it runs in.

Gradients: TypeAlias = Sequence[Array | None]


class Adapter(ABC):
    """A user's function or module in one framework."""

    framework: str
    no_gradient: str  # How a gradient gets lost in this framework.
    namespace: dict[str, Any]  # The names that `array_source` uses.

    def __init__(self, f: Callable[..., Any]) -> None:
        self.f = f
        self.declared = f  # A function whose signature names the arguments of `f`.
        self.rule: str | None = None  # Its name, if `f` itself has a hand-written rule.

    @abstractmethod
    def calling(self, inputs: tuple[Tree, ...], dtype: str) -> AbstractContextManager[Call]:
        """`f` at these inputs, with floats in `dtype`. All is put back when the block ends."""

    @abstractmethod
    def array_source(self, array: Array) -> str:
        """Source for an array of this framework that holds these values."""

    def source_name(self, name: str | None) -> str:
        """What source code calls `f`. `name` is the user's own name for it, if that is known."""
        return name or name_of(self.f, "f")

    def built(self, name: str) -> tuple[Adapter, str] | None:
        """If `f` is a module's class, an instance, and the source that builds it as `module`."""
        return None

    def feature_sizes(self) -> list[int]:
        """If `f` is a module with parameters, the sizes that an input's last axis may have."""
        return []


class Requirement(NamedTuple):
    """Two ways to compute the same arrays. If they differ, `fault` says what is wrong."""

    fault: str
    both_ways: Callable[[], tuple[Gradients, Gradients]]


class Call(ABC):
    """A function of the variables, which are the inputs and parameters that are being checked.

    A complex array has one more axis here, for its real and imaginary parts.
    """

    labels: list[Label]  # One for each variable.
    values: list[Array]  # The same.
    unchecked: list[str]  # The inputs, parameters and outputs that have no gradient to compare.

    @abstractmethod
    def outputs(self, values: list[Array]) -> list[Array]:
        """The float outputs at these values. Each call draws the same random numbers."""

    @abstractmethod
    def gradients(self, values: list[Array], upstreams: list[Array]) -> Gradients:
        """The gradient of each variable, given that of each output. None if none arrives."""

    @abstractmethod
    def derivative(self, upstreams: list[Array]) -> Call:
        """The backward pass as a call. The upstream gradients are further variables."""

    @abstractmethod
    def narrow_dtypes(self) -> set[str]:
        """The dtypes below float64 that the calls so far may have rounded to."""

    @abstractmethod
    def requirements(self, upstreams: list[Array]) -> Iterator[Requirement]:
        """What the framework requires of a rule, beyond right numbers in one backward pass."""

    def rule_names(self) -> list[str]:
        """The hand-written rules that the call runs, as far as they are known."""
        return []
