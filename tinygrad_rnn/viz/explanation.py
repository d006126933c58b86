"""`explain`: the chain rule written out, op by op."""

from collections import Counter
from collections.abc import Iterator

from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.formulas import formula, number, numbers
from tinygrad_rnn.viz.chain_rule import ChainRule, Move
from tinygrad_rnn.viz.timelines import Series
from tinygrad_rnn.viz.unrolling import Steps, Unrolled, nearest

READABLE = 80  # tensors; a longer graph is cut to its end


class Explanation(str):
    """Text that shows as itself at a prompt and in Jupyter."""

    def __repr__(self) -> str:
        return str(self)


def explain(loss: Tensor, *, steps: Steps = None) -> Explanation:
    """Every op's value and what it hands back, with names and numbers. `.grad` is left alone.

    A long graph is cut to its last steps, unless `steps`, such as `range(28, 31)`, picks others.
    """
    run = Unrolled(loss)
    nodes = _last_part(run) if steps is None else run.within(steps)
    chain = ChainRule(run, nodes)
    lines = []
    if len(chain.forward) < (ops := sum(node.op is not None for node in run.nodes)):
        hint = " Choose others with steps=range(first, last + 1)." if run.steps else ""
        lines += [f"Showing {len(chain.forward):,} of {ops:,} ops.{hint}", ""]
    lines += ["Given", *(f"  {chain.value_line(leaf)}" for leaf in chain.leaves)]
    lines += ["", "Forward", *_by_step(chain, chain.forward)]
    lines += ["", "Backward", *_by_step(chain, chain.backward)]
    lines += ["", "Result", *_results(chain, set(nodes))]
    return Explanation("\n".join(lines))


def _last_part(run: Unrolled) -> list[Tensor]:
    if len(run.nodes) <= READABLE:
        return run.nodes
    if not run.steps:
        return nearest(run.nodes, READABLE)
    busiest = max(Counter(block.step for block in run.block_of.values()).values())
    return run.within(set(run.steps[-max(1, READABLE * 2 // 3 // busiest) :]))[-4 * READABLE :]


def _by_step(chain: ChainRule, moves: list[Move]) -> Iterator[str]:
    place, last = "", None
    for move in moves:
        block = chain.run.block_of.get(move.node)
        title = chain.run.title(block) if block else "outside the steps"
        if chain.run.steps and title != place:
            yield f"  {title}"
        indent = "    " if chain.run.steps else "  "
        if move.target is not None and move.target is not move.node:
            if move.node is not last:
                made = formula(move.node, chain.name_in_formula)
                yield f"{indent}through {chain.names.full(move.node)} = {made}"
            indent, last = indent + "  ", move.node
        yield indent + move.lines[0]
        yield from (f"{indent}    {line}" for line in move.lines[1:])
        place = title


def _results(chain: ChainRule, shown: set[Tensor]) -> Iterator[str]:
    for leaf in chain.leaves:
        if leaf in chain.gradients:
            uses = len(chain.run.users[leaf])
            summed = f", the sum over its {uses:,} uses" if uses > 1 else ""
            yield f"  {chain.slope(leaf)} = {numbers(chain.gradients[leaf])}{summed}"
    for track in chain.run.states:
        series = Series(track, chain.gradients)
        reached = [place for place in series.reached if series.tensors[place] in shown]
        if len(reached) > 1:
            near, far = reached[0], reached[-1]
            ratio = " / ".join(f"‖{chain.slope(series.tensors[at])}‖" for at in (far, near))
            yield f"  {ratio} = {number(series.norms[far] / series.norms[near])}"
