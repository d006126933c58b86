"""The chain rule, applied to the record from the end to the start.

A node's gradient is the sum of what its users hand back. Every user was made later than the node,
so going from the newest node to the oldest finds each sum complete just when it is needed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.graph import Node, Value, describe, freeze, history, value_of
from tinygrad_rnn.engine.ops.elementwise import astype, identity
from tinygrad_rnn.engine.ops.shapes import Piece, merge
from tinygrad_rnn.engine.primitive import Rule, primitive

if TYPE_CHECKING:
    from tinygrad_rnn.engine.tensor import Tensor


def backpropagate(
    output: Tensor,
    seed: Value,
    *,
    wrt: Sequence[Tensor] = (),
    report: Callable[[Tensor, int, Value], None] | None = None,
) -> dict[Tensor, Value]:
    """The gradient of every tensor behind `output`, whose own gradient is `seed`.

    It writes nothing. With an array as the seed the rules run on arrays. With a Tensor they run
    on Tensors, so the gradients are on the graph and can be differentiated again.

    `wrt` keeps it to the paths from those tensors. `report(node, position, gradient)` hears what
    each node hands back to each input: a gradient in that input's shape, or a `Piece` of one.
    """
    nodes = _between(wrt, output) if wrt else history(output, needing_grad=True)
    wanted = set(nodes)
    gradients = {output: seed}
    summed: set[Tensor] = set()
    pieces: dict[Tensor, list[Piece]] = defaultdict(list)

    for node in _labelling(nodes, gradients, seed) if isinstance(seed, Node) else reversed(nodes):
        if pieces and node in pieces:
            merged = merge(pieces.pop(node), node.shape)
            gradients[node] = gradients[node] + merged if node in gradients else merged
        if node.op is None or node not in gradients:
            continue
        for position, gradient in hand_back(node, gradients[node], wanted):
            source = node.inputs[position]
            if type(gradient) is Piece:
                pieces[source].append(gradient)
            elif source in summed:
                gradients[source] += gradient
            elif source in gradients:  # the first gradient may be another node's too: leave it be
                gradients[source] = gradients[source] + gradient
                summed.add(source)
            else:
                gradients[source] = gradient
            if report:
                report(node, position, gradient)
    return gradients


def _labelling(nodes: list[Tensor], gradients: dict[Tensor, Value], seed: Node) -> Iterator[Tensor]:
    """Go backwards, putting each new tensor in the step of its node and naming gradients d_h."""
    for node in reversed(nodes):
        with modes.using(step=node.step, modules=node.modules, in_reverse_pass=True):
            yield node
        gradient: Value = gradients.get(node)
        is_new = isinstance(gradient, Node) and gradient.serial > seed.serial and not gradient.name
        if node.name and is_new:
            gradient.name, gradient.step = f"d_{node.name}", node.step


def _between(starts: Sequence[Tensor], output: Tensor) -> list[Tensor]:
    """The nodes behind `output` that depend on one of `starts`, oldest first."""
    reached = set(starts)
    nodes = history(output, needing_grad=True, since=min(start.serial for start in starts))
    for node in nodes:
        if not reached.isdisjoint(node.inputs):
            reached.add(node)
    return [node for node in nodes if node in reached]


def hand_back(node: Tensor, upstream: Value, wanted: set[Tensor]) -> list[tuple[int, Value]]:
    """One link of the chain: apply a node's rules, for those of its inputs that are `wanted`."""
    op, options = node.op, node.options
    assert op
    rules = op.rules
    if isinstance(upstream, Node):
        args = (upstream, node, *map(_as_it_was, node.inputs, node.arrays))
        rules = tuple(rule and _on_graph(rule, node) for rule in rules)
    else:
        upstream = upstream if type(upstream) is ndarray else np.asarray(upstream)
        args = (freeze(upstream), node._value, *node.arrays)  # others may share `upstream`

    if op.variadic:
        gradients = rules[0](*args, **options) if rules[0] else [None] * len(node.inputs)
        if len(gradients) != len(node.inputs):
            raise ValueError(f"the rule of {op.name} must return one gradient for each input")
        return [
            (position, _fit(gradient, node, position))
            for position, gradient in enumerate(gradients)
            if gradient is not None and node.inputs[position] in wanted
        ]
    edges = []
    for position, rule in enumerate(rules):
        if rule and node.inputs[position] in wanted:
            gradient, value = rule(*args, **options), node.arrays[position]
            fits = type(gradient) is ndarray and gradient.dtype is value.dtype
            if not fits or gradient.shape != value.shape:
                gradient = _fit(gradient, node, position)
            edges.append((position, gradient))
    return edges


def _fit(gradient: Value, node: Tensor, position: int) -> Value:
    """Give a rule's result the shape and dtype of its input."""
    value = node.arrays[position]
    if type(gradient) is not ndarray and not isinstance(gradient, Node):
        if type(gradient) is Piece:
            return gradient
        if gradient is None:
            raise _misfit("None", node, position)
        gradient = np.asarray(gradient)
    shape = gradient.shape
    if shape != value.shape:
        # Broadcasting uses one element many times, so undoing it sums over the copies.
        axes = _broadcast_axes(value.shape, shape)
        if axes is None or node._value.ndim < len(shape) > max(map(np.ndim, node.arrays)):
            raise _misfit(f"shape {shape}", node, position)
        gradient = (gradient.sum(axis=axes) if axes else gradient).reshape(value.shape)
    return gradient if gradient.dtype is value.dtype else astype(gradient, dtype=value.dtype)


@lru_cache(maxsize=1024)
def _broadcast_axes(small: tuple[int, ...], large: tuple[int, ...]) -> tuple[int, ...] | None:
    """The axes along which broadcasting repeats `small` to make `large`; None if it cannot."""
    padded = (1,) * (len(large) - len(small)) + small
    if len(padded) > len(large) or any(n not in (1, large[i]) for i, n in enumerate(padded)):
        return None
    return tuple(i for i, n in enumerate(padded) if n != large[i])


def _misfit(returned: str, node: Tensor, position: int) -> ValueError:
    return ValueError(
        f"the backward rule of {node.op and node.op.name} returned {returned} for argument "
        f"{position}, {describe(node.inputs[position])}. A gradient has the shape of its input."
    )


def _as_it_was(source: Value, array: Value) -> Value:
    """An input with the value that the op saw, even if it is a leaf that was updated since."""
    if value_of(source) is not array:
        source = identity(source)
        source._value = array
    return source


def _on_graph(rule: Rule, node: Tensor) -> Rule:
    """Run a rule on Tensors. One that needs plain arrays becomes a single op with no slope."""

    def apply(*args: Value, **options: Any) -> Value:
        assert node.op
        try:
            return rule(*args, **options)
        except (TypeError, AttributeError, ValueError):
            call = partial(opaque_rule, *args, op=node.op.name, rule=rule, options=options)
        if not node.op.variadic:
            return call()
        needed = [isinstance(x, Node) and x.requires_grad for x in node.inputs]
        return [call(position=i) if need else None for i, need in enumerate(needed)]

    return apply


def _refuse(*args: Value, op: str, **options: Any) -> Value:
    raise TypeError(
        f"the rule of {op} works only on plain arrays, so it cannot be differentiated. For jvp and "
        "higher derivatives, write it in tg's ops."
    )


@primitive(_refuse)
def opaque_rule(*args: Value, op: str, rule: Rule, options: Any, position: Any = None) -> Value:
    gradient = rule(*args, **options)
    return gradient if position is None else gradient[position]
