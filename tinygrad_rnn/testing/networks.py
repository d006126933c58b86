"""Strategies for cells."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from tinygrad_rnn import nn
from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.engine.trees import Tree, map_leaves
from tinygrad_rnn.testing.arguments import name_of
from tinygrad_rnn.testing.cases import Case
from tinygrad_rnn.testing.extra import st
from tinygrad_rnn.testing.values import DOMAIN, Domain, Sizes, draw_size, sequences, tensors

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


def cells(
    kind: type[nn.Cell] | None = None,
    input_size: Sizes | None = None,
    hidden_size: Sizes | None = None,
    **options: Any,
) -> st.SearchStrategy[nn.Cell]:
    """Small cells of that class, or of any built-in one, with all their weights random.

    >>> from hypothesis import find
    >>> cell = find(cells(nn.GRUCell, input_size=2, hidden_size=3), lambda cell: True)
    >>> cell(np.ones(2)).shape
    (3,)
    """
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
    """A cell run over a sequence from a drawn state: `case(xs, state)`.

    >>> from hypothesis import find
    >>> case = find(unrolled(nn.LSTMCell, steps=2), lambda case: True)
    >>> output, (h, c) = case(*case.inputs)
    >>> len(output)
    2
    """
    if isinstance(kind, nn.Cell):
        case = Case("nn.Recurrent(cell)", (), names={"cell": kind})
        features = _input_size(case)
    elif kind is None or _takes_sizes(kind):
        features = draw_size(draw, None)
        case = draw(_layers(kind, features, None, options))
    else:
        case = draw(_layers(kind, None, None, options))
        features = _input_size(case)

    # A cell written as `W @ x` takes no batch axis, and one written with `x[:, None]` needs one.
    xs = draw(sequences(features, steps, domain=domain))
    if xs.ndim == 3 and not _takes_a_batch(case, features):
        xs = Tensor(xs.value[:, 0], requires_grad=True)
    elif xs.ndim == 2 and not _runs_on(case, (features,)) and _takes_a_batch(case, features):
        xs = Tensor(xs.value[:, None], requires_grad=True)

    _, state = _trial_run(case, xs.value[:1])  # Only the cell knows the shapes of its state.
    case.inputs = (xs, map_leaves(lambda part: draw(tensors(part.shape, (-1, 1))), state))
    return case


def from_own_state(case: Case) -> Case:
    """A case of `unrolled` with no state given. Only this reaches a first state that is learned."""
    case.inputs = case.inputs[:1]
    return case


@st.composite
def _layers(
    draw: st.DrawFn,
    kind: type[nn.Cell] | None,
    input_size: Sizes | None,
    hidden_size: Sizes | None,
    options: dict[str, Any],
) -> Case:
    """A case that has no inputs yet, whose function is a layer around a new cell."""
    if kind is None:
        kind, variant = draw(st.sampled_from(BUILT_IN))
        options = variant | options
    seed = draw(st.integers(0, 999))

    arguments = []
    if _takes_sizes(kind):  # A cell may also have fixed sizes, and take none.
        arguments.append(str(draw_size(draw, input_size)))
        arguments.append(str(draw_size(draw, hidden_size)))
    if "rng" in inspect.signature(kind).parameters:
        arguments.append(f"rng={seed}")
    for key, value in options.items():
        if type(value) in (str, bool, int):
            arguments.append(f"{key}={value!r}")
        else:
            arguments.append(f"{key}={key}")  # The value is passed among the case's names.

    name = name_of(kind, "Cell")
    names = {name: kind, **options}
    if getattr(nn, name, None) is kind:
        name = f"nn.{name}"
    setup = _SETUP.format(name=name, arguments=", ".join(arguments), seed=seed)
    return Case("nn.Recurrent(cell)", (), setup, names)


def _takes_sizes(kind: type[nn.Cell]) -> bool:
    """Whether the class is built as `kind(input_size, hidden_size)`."""
    try:
        inspect.signature(kind).bind_partial("input_size", "hidden_size")
    except TypeError:
        return False
    return True


def _input_size(case: Case) -> int:
    """The cell's `input_size` or, if it states none, a number of features that it runs on."""
    cell: nn.Cell = case.f.cells[0]
    if cell.input_size:
        return cell.input_size
    longest_axis = max([3, *[length for p in cell.parameters() for length in p.shape]])
    for features in [*range(2, longest_axis + 1), 1]:  # 1 is last, as it may fit by broadcasting.
        if _runs_on(case, (features,)) or _takes_a_batch(case, features):
            return features
    raise ValueError(
        f"{type(cell).__name__} does not state its input_size, and it ran on no size from 1 to "
        f"{longest_axis}. Set self.input_size, or call gradcheck with inputs of your own."
    )


def _takes_a_batch(case: Case, features: int) -> bool:
    # One batch size could fit the weights by chance, but two cannot.
    return _runs_on(case, (7, features)) and _runs_on(case, (11, features))


def _runs_on(case: Case, shape: tuple[int, ...]) -> bool:
    """Whether the cell runs for two steps on inputs of this shape."""
    try:
        _trial_run(case, np.ones((2, *shape)))
    except (ValueError, IndexError, TypeError, AssertionError):
        return False
    return True


def _trial_run(case: Case, xs: Array) -> Tree:
    """A call that only tells shapes, so it warns of no overflow and compiles no jitted layer."""
    with np.errstate(all="ignore"), modes.using(in_transform=True):
        return case(xs)
