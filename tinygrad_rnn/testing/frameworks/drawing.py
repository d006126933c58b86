"""Drawn cases for PyTorch and JAX code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.engine.trees import Tree
from tinygrad_rnn.testing.arguments import count_arguments_to_draw
from tinygrad_rnn.testing.cases import Case
from tinygrad_rnn.testing.extra import st
from tinygrad_rnn.testing.frameworks.checker import check_in_framework
from tinygrad_rnn.testing.frameworks.interface import Adapter
from tinygrad_rnn.testing.frameworks.module_inputs import inputs_of_module
from tinygrad_rnn.testing.results import Report
from tinygrad_rnn.testing.values import DOMAIN, Domain, broadcastable, operands

# Hand-written rules often switch formulas at a threshold, as softplus does at 20. This range
# reaches past the usual ones, and eˣ does not overflow in it, even in float32.
LARGE_VALUES = (-50.0, 50.0)


class FrameworkCase(Case):
    """Its inputs are built from their source, so what it prints is what it ran."""

    def __init__(
        self, adapter: Adapter, name: str, setup: str, drawn: Sequence[Tree], cautious: bool = False
    ) -> None:
        self.cautious = cautious
        self.adapter = adapter
        self.f = adapter.f
        self.expression = name
        self.setup = setup
        self.sources = [self._source(x) for x in drawn]

    @cached_property
    def inputs(self) -> tuple[Tree, ...]:  # type: ignore[override]
        """They are built on first use, since Hypothesis objects to slow drawing."""
        return tuple(eval(source, dict(self.adapter.namespace)) for source in self.sources)

    def _source(self, drawn: Tensor | tuple[Tensor, ...]) -> str:
        if isinstance(drawn, tuple):
            return f"({', '.join(map(self._source, drawn))})"
        return self.adapter.array_source(drawn.value)

    def input_sources(self) -> list[str]:
        return self.sources

    def check(self, order: int, *, explain: bool) -> Report:
        rng = np.random.default_rng(0)
        return check_in_framework(
            self.adapter, self.inputs, order, rng, explain=explain, cautious=self.cautious
        )


def framework_cases(
    adapter: Adapter,
    signature: str | None,
    domain: Domain | Sequence[Domain] | None,
    batch_dims: int,
    name: str | None,
) -> st.SearchStrategy[Case]:
    name, setup = adapter.source_name(name), ""
    if built := adapter.built(name):
        adapter, setup = built
        name = "module"

    draw: Callable[..., st.SearchStrategy[tuple[Tree, ...]]]  # It takes a domain.
    if signature is not None:
        draw = partial(operands, signature, batch_dims=batch_dims)
    elif adapter.feature_sizes():
        draw = inputs_of_module(adapter).draw
    else:
        draw = partial(broadcastable, count_arguments_to_draw(adapter.declared))

    case = partial(FrameworkCase, adapter, name, setup)
    if domain is not None:
        return draw(domain).map(case)
    # The user has not promised that the function is exact at large values.
    return draw(DOMAIN).map(case) | draw(LARGE_VALUES).map(partial(case, cautious=True))
