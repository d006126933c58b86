"""The gradient of a loop is a second loop that runs the other way: backpropagation through time.

Its body is the ordinary reverse pass through one step. It carries the gradient of the state, reads
the values that the forward loop saved, and adds up the gradients of the weights.

On the graph, the whole loop is one node, and each of its results is a node after that one.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_rnn.compiler.loops.steps import Step, on_tape
from tinygrad_rnn.compiler.tape import Entry, Loop, carried, final, repeated_zero, row, stacked
from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.graph import Value, history, value_of
from tinygrad_rnn.engine.ops import elementwise, essentials, indexing, shapes
from tinygrad_rnn.engine.primitive import Primitive, Rule
from tinygrad_rnn.engine.reverse import backpropagate
from tinygrad_rnn.engine.tensor import Tensor

if TYPE_CHECKING:
    from tinygrad_rnn.compiler.recorder import Recorder

# Their rules only move the gradient, so a gradient of 0 gives 0 whatever the values are.
_WITHOUT_SLOPES = {
    *(elementwise.add, elementwise.subtract, elementwise.negative, elementwise.where),
    *(elementwise.identity, elementwise.astype, essentials._concat, indexing.getitem),
    *(shapes.reshape, shapes.transpose, shapes.broadcast_to, shapes._stack, carried, row, None),
}


class ReverseLoop:
    def __init__(self, recorder: Recorder, body: Step, sources: list[Tensor]) -> None:
        """`sources` are the parts of the first state, and then the sequences."""
        self.recorder, self.body = recorder, body
        self.upstreams: dict[int, Tensor] = {}  # By result, in the reverse pass that is running.
        # In the body's graph, a new leaf takes the place of each Tensor from outside the loop.
        self.weights: dict[Tensor, Tensor] = {}
        self.results = [self._inside(x) for x in body.new_parts + body.outputs]
        self._cut_from_outside()
        self.sources = [*sources, *self.weights]

    def _inside(self, x: Value) -> Value:
        if not isinstance(x, Tensor) or not x.requires_grad:
            return x
        with self.recorder.loops.inside(self.body.loop):
            entry = self.recorder.entry_of(x)
        if entry.loop:
            return x
        if x not in self.weights:
            leaf = self.weights[x] = self.recorder.tensor_for(entry, value_of(x))
            leaf.requires_grad, leaf.name = True, x.name
        return self.weights[x]

    def _cut_from_outside(self) -> None:
        seen = dict.fromkeys(x for x in self.results if x.requires_grad)
        to_visit = list(seen)
        while to_visit:
            node = to_visit.pop()
            inputs = [self._inside(x) for x in node.inputs]
            arrays = list(node.arrays)
            for i, x in enumerate(inputs):
                if x is not node.inputs[i]:
                    arrays[i] = value_of(x)
                elif isinstance(x, Tensor) and x.requires_grad and x not in seen:
                    seen[x] = None
                    to_visit.append(x)
            node.inputs, node.arrays = tuple(inputs), tuple(arrays)

    def new_node(self) -> Tensor:
        """The loop's node. It must be made before the results, as every node is before its uses."""
        return _graph_node(self._loop_rule, self.sources)

    def put_on_graph(self, node: Tensor, results: list[Tensor]) -> None:
        """`results` are the parts of the last state, and then those of `ys`."""
        for index, result in enumerate(results):
            if result.requires_grad:
                _link(result, self._result_rule, [node], index=index)

    def _result_rule(self, g: Value, y: Value, node: Value, index: int) -> list[Value]:
        """The loop needs all its results' gradients at once, so each waits here for the others."""
        self.upstreams[index] = on_tape(g)
        return [np.zeros(())]

    def _loop_rule(self, g: Value, y: Value, *sources: Value) -> list[Tensor | None]:
        upstreams, self.upstreams = self.upstreams, {}
        carrying, reaching_first = self._parts_with_gradients(set(upstreams))
        with self.recorder.loops.new_reverse(self.body.loop) as loop, modes.no_grad():
            seeds = {
                i: self._seed(loop, i, upstreams.get(i)) for i in sorted({*carrying, *upstreams})
            }
            found = self._through_one_step(seeds)

            gradients: list[Tensor | None] = []
            for i, old in enumerate(self.body.old_parts):
                gradient = None
                if i in seeds:
                    gradient = self._carry(loop, seeds[i], found.get(old, _zeros(old)))
                gradients.append(gradient if i in reaching_first else None)
            for x in self.body.inputs:
                gradients.append(self._stack(loop, found[x]) if x in found else None)
            gradients += self._sums(loop, found)

        if modes.current.get().building_graph:
            for gradient in gradients:
                if gradient is not None:
                    _link(gradient, self._second_order_rule, [*self.sources, *upstreams.values()])
        return gradients

    def _through_one_step(self, seeds: dict[int, Tensor]) -> dict[Tensor, Value]:
        """The ordinary reverse pass, from one more node that hands each result its gradient."""
        end = _graph_node(lambda *_: list(seeds.values()), [self.results[i] for i in seeds])
        nodes = history(end, needing_grad=True)
        nodes.sort(key=lambda node: node.op is not None)  # The new leaves must come first.
        return backpropagate(end, Tensor(0.0), nodes=nodes)

    def _second_order_rule(self, *given: Value) -> Value:
        self.recorder.loops.give_up("its gradient is differentiated again")

    def _parts_with_gradients(self, seeded: set[int]) -> tuple[set[int], set[int]]:
        """The parts of the state that have a gradient at any step, and those that do at the start.

        If the loss reads only an LSTM's last h, the last step starts from a gradient of h alone.
        It passes gradients back to both h and c, and so does every step before it.

        A part with no gradient at some step carries zeros there. That is right only if no rule
        multiplies those zeros by a slope, since 0 · ∞ is NaN.
        """
        olds = self.body.old_parts
        from_outputs = {i for i in seeded if i >= len(olds)}
        parts_by_step = [seeded - from_outputs]  # Both lists run from the last step backwards.
        nodes_by_step: list[set[Tensor]] = []
        while len(parts_by_step) < 2 or parts_by_step[-1] != parts_by_step[-2]:
            # A gradient reaches a further part at each step until it has reached them all.
            if len(nodes_by_step) == min(self.body.loop.steps, len(olds) + 2):
                self.recorder.loops.give_up("the parts of its state take turns to have a gradient")
            nodes = _reached_from(self.results[i] for i in parts_by_step[-1] | from_outputs)
            nodes_by_step.append(nodes)
            parts_by_step.append({i for i, old in enumerate(olds) if old in nodes})

        at_any_step = set().union(*nodes_by_step)
        for nodes in nodes_by_step:
            if any(node.op not in _WITHOUT_SLOPES for node in at_any_step - nodes):
                self.recorder.loops.give_up("its last step has fewer gradients", last_step=True)
        return set().union(*parts_by_step), parts_by_step[-1]

    # The reverse loop's own inputs and results.

    def _seed(self, loop: Loop, index: int, upstream: Tensor | None) -> Tensor:
        """The gradient of one of the body's results, at any step."""
        if upstream is None:
            upstream = _zeros(self.results[index])
        inputs, example = [self.recorder.entry_of(upstream)], value_of(upstream)
        if index >= len(self.body.old_parts):
            first = -1 if loop.reverse else 0
            return self.recorder.new_result(row, inputs, loop, example[first, ...])
        seed = self.recorder.new_result(carried, inputs, loop, example)
        seed.name = _gradient_name(self.body.old_parts[index])
        return seed

    def _carry(self, loop: Loop, old: Tensor, new: Value) -> Tensor:
        entry = self.recorder.entry_of(old)
        entry.next = self._entry(new)
        return self.recorder.new_result(final, [entry], loop, np.asarray(value_of(new)))

    def _stack(self, loop: Loop, gradient: Value) -> Tensor:
        example = np.broadcast_to(value_of(gradient), (loop.steps, *gradient.shape))
        return self.recorder.new_result(stacked, [self._entry(gradient)], loop, example)

    def _sums(self, loop: Loop, found: dict[Tensor, Value]) -> list[Tensor | None]:
        """They are made in the order of the reverse pass, so the gates are joined just one way."""
        reached = [weight for weight in self.weights.values() if weight in found]
        reached.sort(key=lambda weight: on_tape(found[weight]).serial)
        sums = {weight: self._sum(loop, found[weight], weight) for weight in reached}
        return [sums.get(weight) for weight in self.weights.values()]

    def _sum(self, loop: Loop, share: Value, weight: Tensor) -> Tensor:
        """A weight is used at every step, so its gradient is the sum of the steps' shares."""
        zeros = _zeros(weight)
        so_far = self.recorder.new_result(carried, [self._entry(zeros)], loop, value_of(zeros))
        so_far.name = _gradient_name(weight)
        if isinstance(share, Tensor) and share.name == so_far.name:
            share.name = None
        return self._carry(loop, so_far, so_far + share)

    def _entry(self, gradient: Value) -> Entry:
        return self.recorder.entry_of(on_tape(gradient))


def _reached_from(results: Iterable[Tensor]) -> set[Tensor]:
    """The nodes to which a gradient of these results flows."""
    to_visit = [x for x in results if x.requires_grad]
    reached = set(to_visit)
    while to_visit:
        node = to_visit.pop()
        for position, x in enumerate(node.inputs):
            passes = isinstance(x, Tensor) and x.requires_grad and x not in reached
            if passes and node.op and node.op.rule_for(position):
                reached.add(x)
                to_visit.append(x)
    return reached


def _zeros(like: Tensor) -> Tensor:
    return Tensor.wrap(repeated_zero(like.shape, like.dtype))


def _gradient_name(x: Tensor) -> str | None:
    return x.name and f"d_{x.name}"


def _call_rule(*args: Value, rule: Rule, **options: Any) -> Value:
    return rule(*args, **options)


def _scan(*inputs: Value, rule: Rule) -> Value:
    raise NotImplementedError("its nodes are made by `_link`")


scan_op = Primitive(_scan, (_call_rule,))


def _link(result: Tensor, rule: Rule, inputs: Sequence[Tensor], **options: Any) -> Tensor:
    """Make `result` a node with this rule. The tape is not told, as nothing is computed."""
    result.op, result.options, result.requires_grad = scan_op, {"rule": rule, **options}, True
    result.inputs, result.arrays = tuple(inputs), tuple(map(value_of, inputs))
    return result


def _graph_node(rule: Rule, inputs: Sequence[Tensor]) -> Tensor:
    return _link(Tensor.wrap(np.zeros(())), rule, inputs)
