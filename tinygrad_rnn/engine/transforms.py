"""Derivatives as functions. All are built on `vjp`, and none touches `.grad`.

Given arrays, they return arrays. Given a Tensor, or called inside another transform, they stay on
the graph, which is what lets them nest to any order.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias

import numpy as np

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.graph import Value, value_of
from tinygrad_rnn.engine.ops.elementwise import identity
from tinygrad_rnn.engine.ops.shapes import stack
from tinygrad_rnn.engine.reverse import backpropagate
from tinygrad_rnn.engine.tensor import Tensor, as_seed, as_tensor
from tinygrad_rnn.engine.trees import leaves, map_leaves

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | Sequence[int]


def _stays_on_graph(given: Any) -> bool:
    mode = modes.current.get()
    nested = mode.in_transform or mode.recorder is not None
    return nested or any(isinstance(x, Tensor) for x in leaves(given))


def _deliver(results: Any, on_graph: bool) -> Any:
    return map_leaves(as_tensor if on_graph else lambda x: np.array(value_of(x)), results)


def _watch(x: Value) -> Tensor:
    """A new node for `x`, so that nested transforms never mistake each other's variables."""
    given = as_tensor(x)
    watched = identity(given) if given.dtype.kind == "f" else given.astype(np.float64)
    watched.name = given.name
    watched.requires_grad = True
    return watched


def _vjp(f: Function, primals: Any, on_graph: bool) -> tuple[Any, Function]:
    with modes.using(building_graph=True, in_transform=True):
        watched = map_leaves(_watch, primals)
        outputs = map_leaves(as_tensor, f(*watched))

    def pull_back(upstream: Any) -> Any:
        as_graph = on_graph or _stays_on_graph(upstream)
        totals: dict[Tensor, Value] = {}
        for output, given in _paired(outputs, upstream):
            seed = as_seed(output, given)
            found = backpropagate(output, seed if as_graph else seed._value, wrt=leaves(watched))
            for x in leaves(watched):
                if x in found:
                    totals[x] = totals[x] + found[x] if x in totals else found[x]
        gradients = map_leaves(lambda x: totals.get(x, np.zeros(x.shape, x.dtype)), watched)
        return _deliver(gradients, as_graph)

    return _deliver(outputs, on_graph), pull_back


def _paired(tree: Any, other: Any) -> list[tuple[Any, Any]]:
    """Each leaf of `tree` with what stands in its place in `other`."""
    if isinstance(tree, Tensor):
        return [(tree, other)]
    if not isinstance(other, tuple | list | dict) or len(other) != len(tree):
        raise ValueError(f"expected {len(tree)} tangents or gradients, arranged like their values")
    keys = tree if isinstance(tree, dict) else range(len(tree))
    return [pair for key in keys for pair in _paired(tree[key], other[key])]


def vjp(f: Function, *primals: Value) -> tuple[Any, Function]:
    """`f(*primals)`, and a function from its gradient to the tuple of theirs: v ↦ vᵀJ."""
    return _vjp(f, primals, _stays_on_graph(primals))


def jvp(f: Function, primals: Sequence[Value], tangents: Sequence[Value]) -> tuple[Any, Any]:
    """`f(*primals)`, and how fast it changes as they move along `tangents`: J t.

    The pullback v ↦ vᵀJ is linear, so pulling t back through *it* gives J t.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes tuples, one entry for each argument: jvp(f, (x,), (t,))")
    on_graph = _stays_on_graph((primals, tangents))
    output, pull_back = _vjp(f, tuple(primals), on_graph=True)
    _, push_forward = _vjp(pull_back, (map_leaves(np.zeros_like, output),), on_graph)
    return _deliver(output, on_graph), push_forward(tuple(tangents))[0]


def _vjp_at(f: Function, argnums: Argnums, args: Any, options: Any) -> tuple[Any, Function]:
    """`vjp` with respect to some arguments, the others held fixed."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= i < len(args) for i in positions):
        raise ValueError(f"argnums is {argnums}, but the call has {len(args)} positional arguments")
    chosen = {i % len(args): args[i] for i in positions}

    def partial(watched: dict[int, Any]) -> Any:
        return f(*[watched.get(i, arg) for i, arg in enumerate(args)], **options)

    def pull_back_chosen(upstream: Any) -> Any:
        (found,) = pull_back(upstream)
        gradients = tuple(found[i % len(args)] for i in positions)
        return gradients[0] if isinstance(argnums, int) else gradients

    output, pull_back = _vjp(partial, (chosen,), _stays_on_graph((args, options)))
    return output, pull_back_chosen


def value_and_grad(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns `f`'s single number and its gradient, from one forward pass."""

    @wraps(f, updated=())
    def differentiated(*args: Value, **options: Any) -> tuple[Any, Any]:
        value, pull_back = _vjp_at(f, argnums, args, options)
        if isinstance(value, tuple | list | dict):
            raise TypeError("grad needs a function that returns one number. See tg.jacobian.")
        return value, pull_back(None)

    return differentiated


def grad(f: Function, argnums: Argnums = 0) -> Function:
    """The gradient of `f` with respect to the arguments at `argnums`, as a function."""
    both = value_and_grad(f, argnums)
    return wraps(f, updated=())(lambda *args, **options: both(*args, **options)[1])


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """The derivative of every output by every input, shaped `output.shape + input.shape`."""

    @wraps(f, updated=())
    def differentiated(*args: Value, **options: Any) -> Any:
        outputs, pull_back = _vjp_at(f, argnums, args, options)

        def block(output: Value) -> Any:
            def row(i: int) -> Any:  # one reverse pass, from element i alone
                unit = (np.arange(output.size) == i).reshape(output.shape)
                return pull_back(
                    map_leaves(lambda y: unit if y is output else np.zeros(y.shape), outputs)
                )

            rows = [row(i) for i in range(output.size or 1)]
            columns = zip(*map(leaves, rows), strict=True)
            return map_leaves(
                lambda x: stack(next(columns))[: output.size].reshape(output.shape + x.shape),
                rows[0],
            )

        return map_leaves(block, outputs)

    return differentiated


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """The second derivatives of a function that returns one number."""
    return jacobian(grad(f, argnums), argnums)
