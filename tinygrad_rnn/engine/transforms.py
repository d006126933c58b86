"""Derivatives as functions. All are built on `vjp`, and none touches `.grad`.

Given arrays, they return arrays. Given a Tensor, or called inside another transform, they stay on
the graph, which is what lets them nest to any order.

With `has_aux=True`, `f` returns a pair. Its first part is differentiated. Its second part, the
auxiliary result, is only passed on: a transform returns it last, as JAX does.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeAlias

import numpy as np

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.details.paths import nodes_between
from tinygrad_rnn.engine.details.sums import GradientSums
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.ops.elementwise import identity
from tinygrad_rnn.engine.ops.shapes import stack
from tinygrad_rnn.engine.reverse import backpropagate
from tinygrad_rnn.engine.tensor import Tensor, as_tensor, seed_for
from tinygrad_rnn.engine.trees import (
    Tree,
    leaves,
    map_leaves,
    number_lists_as_arrays,
    paired_leaves,
    with_leaves,
)

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | Sequence[int]


def vjp(f: Function, *primals: Value, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and its pullback: the function v ↦ vᵀJ, where J is the Jacobian of `f`.

    The pullback takes a gradient of the output, and returns a tuple with one for each argument.

    >>> y, pull_back = tg.vjp(lambda a, b: a * b, 2.0, 5.0)
    >>> y, pull_back(1.0)
    (array(10.), (array(5.), array(2.)))
    """
    output, pull_back, aux = _vjp(f, primals, _stays_on_graph(primals), has_aux)
    return (output, pull_back, aux) if has_aux else (output, pull_back)


def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of `f` with respect to the arguments at `argnums`, as a function.

    >>> tg.grad(lambda x: x**3)(2.0)
    array(12.)
    """
    both = value_and_grad(f, argnums, has_aux)

    @wraps(f, updated=())
    def differentiated(*args: Value, **options: Any) -> Tree:
        result, gradient = both(*args, **options)
        return (gradient, result[1]) if has_aux else gradient

    return differentiated


def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns `f`'s single number and its gradient, from one forward pass.

    >>> tg.value_and_grad(lambda x: x**3)(2.0)
    (array(8.), array(12.))
    >>> tg.value_and_grad(lambda x: (x**3, {"half": x / 2}), has_aux=True)(2.0)
    ((array(8.), {'half': array(1.)}), array(12.))
    """

    @wraps(f, updated=())
    def differentiated(*args: Value, **options: Any) -> tuple[Value, Tree]:
        value, pull_back, aux = _vjp_at(f, argnums, args, options, has_aux)
        if isinstance(value, tuple | list | dict):
            raise TypeError(
                "grad needs a function that returns one number. See tg.jacobian or, for a function "
                "that returns (loss, anything else), pass has_aux=True."
            )
        result = (value, aux) if has_aux else value
        return result, pull_back(None)

    return differentiated


def jvp(
    f: Function, primals: Sequence[Value], tangents: Sequence[Value], has_aux: bool = False
) -> tuple[Tree, ...]:
    """`f(*primals)`, and how fast it changes as they move along `tangents`: the product J t.

    The pullback v ↦ vᵀJ is linear, with the Jacobian Jᵀ. So its own pullback takes t to J t.

    >>> tg.jvp(lambda x: x**3, (2.0,), (0.5,))
    (array(8.), array(6.))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp takes tuples, one entry for each argument: jvp(f, (x,), (t,))")
    on_graph = _stays_on_graph((primals, tangents))
    output, pull_back, aux = _vjp(f, tuple(primals), on_graph=True, has_aux=has_aux)
    _, push_forward, _ = _vjp(pull_back, (map_leaves(np.zeros_like, output),), on_graph)
    results = _for_caller(output, on_graph), push_forward(tuple(tangents))[0]
    return (*results, _aux_for_caller(aux, on_graph)) if has_aux else results


def jacobian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The derivative of every output by every input, shaped `output.shape + input.shape`.

    >>> tg.jacobian(lambda x: x * x)([1.0, 3.0])
    array([[2., 0.],
           [0., 6.]])
    """

    @wraps(f, updated=())
    def differentiated(*args: Value, **options: Any) -> Tree:
        outputs, pull_back, aux = _vjp_at(f, argnums, args, options, has_aux)

        def row(output: Value, i: int) -> Tree:
            """One reverse pass, from element i of this output alone."""
            unit = (np.arange(output.size) == i).reshape(output.shape)
            return pull_back(
                map_leaves(lambda y: unit if y is output else np.zeros(y.shape), outputs)
            )

        def all_rows(output: Value) -> Tree:
            rows = [row(output, i) for i in range(output.size or 1)]  # One row tells the shapes.
            blocks = []
            for rows_of_input in zip(*map(leaves, rows), strict=True):
                block = stack(rows_of_input)[: output.size]
                blocks.append(block.reshape(output.shape + rows_of_input[0].shape))
            return with_leaves(rows[0], blocks)

        derivatives = map_leaves(all_rows, outputs)
        return (derivatives, aux) if has_aux else derivatives

    return differentiated


def hessian(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The second derivatives of a function that returns one number.

    >>> tg.hessian(lambda x: x[0] * x[1])([1.0, 3.0])
    array([[0., 1.],
           [1., 0.]])
    """
    return jacobian(grad(f, argnums, has_aux), argnums, has_aux)


def _vjp(
    f: Function, primals: Tree, on_graph: bool, has_aux: bool = False
) -> tuple[Tree, Function, Tree]:
    """The output, the pullback, and the auxiliary result or else None."""
    with modes.using(building_graph=True, in_transform=True):
        variables = map_leaves(_new_variable, number_lists_as_arrays(primals))
        result, aux = _output_and_aux(f(*variables), has_aux)
        outputs = map_leaves(as_tensor, number_lists_as_arrays(result))

    def pull_back(upstream: Tree) -> Tree:
        as_graph = on_graph or _stays_on_graph(upstream)
        sums: GradientSums[Tensor] = GradientSums()
        for output, given in paired_leaves(outputs, upstream, "tangents or gradients"):
            seed = seed_for(output, given, as_graph=as_graph)
            found = backpropagate(output, seed, nodes=nodes_between(leaves(variables), output))
            for x in leaves(variables):
                if x in found:
                    sums.add(x, found[x])

        def gradient_of(x: Tensor) -> Value:
            return sums.total(x, x.shape) if x in sums else np.zeros(x.shape, x.dtype)

        return _for_caller(map_leaves(gradient_of, variables), as_graph)

    return _for_caller(outputs, on_graph), pull_back, _aux_for_caller(aux, on_graph)


def _vjp_at(
    f: Function, argnums: Argnums, args: tuple[Value, ...], options: dict[str, Any], has_aux: bool
) -> tuple[Tree, Function, Tree]:
    """`vjp` with respect to some arguments, with the others held fixed."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= i < len(args) for i in positions):
        raise ValueError(f"argnums is {argnums}, but the call has {len(args)} positional arguments")
    positions = [i % len(args) for i in positions]

    def f_of_chosen(chosen: dict[int, Value]) -> Tree:
        return f(*[chosen.get(i, arg) for i, arg in enumerate(args)], **options)

    chosen = {i: args[i] for i in positions}
    output, pull_back, aux = _vjp(f_of_chosen, (chosen,), _stays_on_graph((args, options)), has_aux)

    def pull_back_to_chosen(upstream: Tree) -> Tree:
        (found,) = pull_back(upstream)
        if isinstance(argnums, int):
            return found[positions[0]]
        return tuple(found[i] for i in positions)

    return output, pull_back_to_chosen, aux


def _output_and_aux(result: Tree, has_aux: bool) -> tuple[Tree, Tree]:
    if not has_aux:
        return result, None
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise TypeError("with has_aux=True, the function must return a pair: (output, aux)")
    return result[0], result[1]


def _new_variable(x: Value) -> Tensor:
    """A new node for `x`, so that nested transforms never mistake each other's variables."""
    given = as_tensor(x)
    variable = identity(given) if given.dtype.kind == "f" else given.astype(np.float64)
    variable.name = x.name if isinstance(x, Tensor) else None
    variable.requires_grad = True
    return variable


def _stays_on_graph(given: Tree) -> bool:
    if modes.current.get().in_transform:
        return True
    return any(isinstance(x, Tensor) and not x.stands_for_array for x in leaves(given))


def _for_caller(results: Tree, on_graph: bool) -> Tree:
    """The results as Tensors on the graph, or as arrays that the caller may change."""
    return map_leaves(as_tensor if on_graph else _as_array, results)


def _aux_for_caller(aux: Tree, on_graph: bool) -> Tree:
    """An auxiliary result may hold anything, such as text, so only its Tensors become arrays."""
    if on_graph:
        return aux
    return map_leaves(lambda x: _as_array(x) if isinstance(x, Tensor) else x, aux)


def _as_array(x: Value) -> Value:
    data = x.data if isinstance(x, Tensor) else x
    return data.copy() if isinstance(data, Tensor) else np.array(data)  # Under jit it is a Tensor.
