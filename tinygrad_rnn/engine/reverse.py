"""The chain rule, applied to the record from the end to the start.

A node's gradient is the sum of what its users hand back. Every user was made later than the node,
so going from the newest node to the oldest finds each sum complete just when it is needed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.graph import Node, Value, describe, history, value_of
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
    pieces: dict[Tensor, list[Piece]] = defaultdict(list)

    def receive(node: Tensor, gradient: Value) -> None:
        gradients[node] = gradients[node] + gradient if node in gradients else gradient

    def visit(node: Tensor) -> None:
        if node in pieces:
            receive(node, merge(pieces.pop(node), node.shape))
        if node in gradients and node.op:
            for position, gradient in hand_back(node, gradients[node], wanted):
                if type(gradient) is Piece:
                    pieces[node.inputs[position]].append(gradient)
                else:
                    receive(node.inputs[position], gradient)
                if report:
                    report(node, position, gradient)

    for node in reversed(nodes):
        if isinstance(seed, Node):  # label the new nodes after the ones they differentiate
            with modes.using(step=node.step, modules=node.modules):
                visit(node)
            gradient = gradients.get(node)
            if node.name and isinstance(gradient, Node) and gradient.serial > seed.serial:
                gradient.name = gradient.name or f"d_{node.name}"
        else:
            visit(node)
    return gradients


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
    assert node.op
    rules = node.op.rules
    if isinstance(upstream, Node):
        args = (upstream, node, *map(_as_it_was, node.inputs, node.arrays))
        rules = tuple(rule and _on_graph(rule, node) for rule in rules)
    else:
        upstream = np.asarray(upstream)
        upstream.setflags(write=False)  # other nodes may share it, so no rule may write to it
        args = (upstream, node._value, *node.arrays)

    together = rules[0](*args, **node.options) if node.op.variadic and rules[0] else None
    if together is not None and len(together) != len(node.inputs):
        raise ValueError(f"the rule of {node.op.name} must return one gradient for each input")
    edges = []
    for position, source in enumerate(node.inputs):
        if source in wanted and (rule := rules[0 if node.op.variadic else position]):
            gradient = rule(*args, **node.options) if together is None else together[position]
            value = source._value
            if type(gradient) is np.ndarray and gradient.shape == value.shape:
                edges.append((position, gradient.astype(value.dtype, copy=False)))
            elif gradient is not None or together is None:
                edges.append((position, _fit(gradient, node, position)))
    return edges


def _fit(gradient: Value, node: Tensor, position: int) -> Value:
    """Give a rule's result the shape and dtype of its input.

    Broadcasting uses one element many times, so undoing it sums over the copies.
    """
    if type(gradient) is Piece:
        return gradient
    source = node.inputs[position]
    shape = np.shape(value_of(gradient))
    added = len(shape) - source.ndim
    most_axes = max(np.ndim(array) for array in (node._value, *node.arrays))
    if (
        gradient is None
        or not source.ndim <= len(shape) <= most_axes
        or any(n not in (1, m) for n, m in zip(source.shape, shape[added:], strict=True))
    ):
        raise ValueError(
            f"the backward rule of {node.op and node.op.name} returned "
            f"{'None' if gradient is None else f'shape {shape}'} for argument {position}, "
            f"{describe(source)}. A gradient has the shape of its input."
        )
    if added:
        gradient = gradient.sum(axis=tuple(range(added)))
    if stretched := tuple(i for i, n in enumerate(source.shape) if n != shape[added + i]):
        gradient = gradient.sum(axis=stretched, keepdims=True)
    if getattr(gradient, "dtype", "a Python number") is not source.dtype:
        gradient = astype(gradient, dtype=source.dtype)
    return gradient


def _as_it_was(source: Value, array: Value) -> Value:
    """An input with the value that the op saw, even if it is a leaf that was updated since."""
    if value_of(source) is not array:
        source = identity(source)
        source._value = array
    return source


def _on_graph(rule: Rule, node: Tensor) -> Rule:
    """Run a rule on Tensors. One that needs plain arrays becomes a single op with no slope."""

    def apply(*args: Value, **options: Any) -> Value:
        try:
            return rule(*args, **options)
        except (TypeError, AttributeError) as error:
            reason = str(error)

        assert node.op
        name = node.op.name

        def refuse(*args: Value, **options: Any) -> Value:
            raise TypeError(
                f"jvp and higher derivatives need {name}'s rule written in ops: {reason}"
            )

        @primitive(refuse)
        def opaque_rule(*arrays: Value, position: int | None = None) -> Value:
            result = rule(*arrays, **options)
            return result if position is None else result[position]

        if not node.op.variadic:
            return opaque_rule(*args)
        needed = [isinstance(x, Node) and x.requires_grad for x in node.inputs]
        return [opaque_rule(*args, position=i) if need else None for i, need in enumerate(needed)]

    return apply
