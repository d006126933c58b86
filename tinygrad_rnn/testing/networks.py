"""Strategies for cells."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from tinygrad_rnn import nn
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.engine.trees import map_leaves
from tinygrad_rnn.testing.cases import Case, name_of
from tinygrad_rnn.testing.extra import st
from tinygrad_rnn.testing.values import DOMAIN, Domain, Sizes, sequences, size, tensors

BUILT_IN: list[tuple[type[nn.Cell], dict[str, Any]]] = [
    (nn.RNNCell, {}),
    (nn.RNNCell, {"nonlinearity": "relu"}),
    (nn.LSTMCell, {}),
    (nn.GRUCell, {}),
    (nn.GRUCell, {"reset_after": True}),
]

# Weights that start at zero, as biases do, would hide the terms that they multiply.
_SETUP = """\
cell, rng = {name}({arguments}), np.random.default_rng({seed})
for p in cell.parameters(): p.data = rng.normal(size=p.shape)"""


@st.composite
def _layers(draw: st.DrawFn, kind: Any, inputs: Any, hidden: Any, options: Any) -> Case:
    if isinstance(kind, nn.Cell):
        return Case("nn.Recurrent(cell)", (), names={"cell": kind})
    if kind is None:
        kind, variant = draw(st.sampled_from(BUILT_IN))
        options = variant | options
    seed = draw(st.integers(0, 999))
    arguments = [str(size(draw, inputs, 3)), str(size(draw, hidden, 3))]
    arguments += [f"rng={seed}"] * ("rng" in inspect.signature(kind).parameters)
    arguments += [f"{key}={_source(key, value)}" for key, value in options.items()]
    name = name_of(kind, "Cell")
    names = {name: kind, **options}
    name = f"nn.{name}" if getattr(nn, name, None) is kind else name
    setup = _SETUP.format(name=name, arguments=", ".join(arguments), seed=seed)
    return Case("nn.Recurrent(cell)", (), setup, names)


def _source(key: str, value: Any) -> str:
    return repr(value) if type(value) in (str, bool, int) else key


def cells(
    kind: type[nn.Cell] | None = None,
    input_size: Sizes | None = None,
    hidden_size: Sizes | None = None,
    **options: Any,
) -> st.SearchStrategy[nn.Cell]:
    """Small cells of that class, or of any built-in one, with all their weights random."""
    return _layers(kind, input_size, hidden_size, options).map(lambda case: case.f.cells[0])


@st.composite
def unrolled(
    draw: st.DrawFn,
    /,
    kind: type[nn.Cell] | nn.Cell | None = None,
    steps: Sizes | None = None,
    domain: Domain = DOMAIN,
    **options: Any,
) -> Case:
    """A cell run over a sequence from a state that is not zero: `case(xs, state)`."""
    if isinstance(kind, nn.Cell) and not kind.input_size:
        raise ValueError("this cell does not say its input_size. Pass its class instead.")
    features = kind.input_size if isinstance(kind, nn.Cell) else size(draw, None, 3)
    case = draw(_layers(kind, features, None, options))
    xs = draw(sequences(features, steps, domain=domain))
    if xs.ndim == 3 and not _takes_a_batch(case, features):
        xs = Tensor(xs.data[:, 0], requires_grad=True)
    _, state = case(xs.detach()[:1])  # only the cell knows the shapes of its state
    case.inputs = xs, map_leaves(lambda part: draw(tensors(part.shape, (-1, 1))), state)
    return case


def _takes_a_batch(case: Case, features: int) -> bool:
    """A cell written as `W @ x` reads one sequence at a time, and that is no fault."""
    try:
        case(np.ones((1, 7, features)))  # no drawn size is 7, so shapes cannot fit by chance
    except ValueError:
        return False
    return True
