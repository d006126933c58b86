"""What the nodes of a picture say: a name, a formula, a gate's bar, a value and a gradient."""

import re
import textwrap
from functools import partial

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.ops.indexing import getitem
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.formulas import INFIX, format_array, formula
from tinygrad_rnn.viz.gradients import norm
from tinygrad_rnn.viz.pictures.diagram import Diagram
from tinygrad_rnn.viz.pictures.folding import Role
from tinygrad_rnn.viz.pictures.look import Theme
from tinygrad_rnn.viz.pictures.markup import SCISSORS, SMALL, Attributes, lines, patch, table, text
from tinygrad_rnn.viz.pictures.scene import Item, Kind, Scene
from tinygrad_rnn.viz.structure.naming import TensorNames
from tinygrad_rnn.viz.structure.parts import Block, is_concat, is_gate

MAX_NUMBERS = 3  # A larger tensor shows its shape, and the norm of its gradient.
BAR_WIDTH, BAR_HEIGHT = 80, 7

# These count characters. Lines are short, because a slide has height to spare but no width.
MAX_FORMULA = 64
MAX_LINE = 24
LINE, SHORT_LINE = 18, 8  # A line ends at a good place before this many, if it can.

GOOD_PLACE_TO_BREAK = re.compile(
    r"""
      (?<!\(\d)(?=\ [+−]\ )   # before a plus or a minus, but not inside (1 − z)
    | (?<=\w{6}\()(?!.{1,4}\))  # after the bracket of a long name, unless little follows
    | (?<=,\ )(?=[\w.]{4})    # after a comma, before a long name
    """,
    re.VERBOSE,
)


class ItemLabels:
    def __init__(self, scene: Scene, diagram: Diagram, names: TensorNames, theme: Theme) -> None:
        self._theme = theme
        self._scene = scene
        self._names = names
        self._every_op = scene.detail == "ops"
        self.with_inputs = {link.head for link in diagram.links if not link.is_cut}

    def box(self, item: Item) -> str:
        node = item.tensor
        is_output = node is self._scene.run.output
        is_named = self._names.is_given(node) or is_output
        if not self._every_op and is_concat(node) and not item.state and not is_output:
            # `[h, x]` says more than a made-up name would.
            rows = [self._name_row(item, is_named)] if is_named else []
            return lines(rows + self._formula(item, node, SHORT_LINE))

        rows = [self._name_row(item, is_named)]
        if node in self._scene.run.cuts:
            rows.append(text(SCISSORS, 24))
        if node.op and item.kind is Kind.BOX and not (is_named and self._is_plain_input(item)):
            width = SHORT_LINE if item.state and not item.weighted else LINE
            rows += self._formula(item, node, width)
        if has_bar(item):
            rows.append(_bar(node, self._theme))
        if self._every_op or is_output:
            rows.append(self._value_row(node))
        is_seed = is_output and not self._scene.direction
        if item.gradient is not None and (self._every_op or not is_seed):
            rows.append(self._gradient_row(item.gradient, is_output))
        return lines(rows)

    def _is_plain_input(self, item: Item) -> bool:
        """Whether it only brings data in, as `x = inputs[t]` does, so that its name says it all."""
        if self._every_op or item in self.with_inputs:
            return False
        is_made_of_weights = item.weighted and item.tensor.op is not getitem
        return not is_made_of_weights

    def junction(self, item: Item) -> Attributes:
        """A circle with the op's sign, and below it any operand that changed on its way in."""
        node = item.tensor
        assert node.op
        if node.op.name not in ("add", "hadamard"):  # The order of its operands matters.
            return {"label": lines(self._formula(item, node, SHORT_LINE))}
        sign = text(INFIX[node.op.name][0], 20)
        operands = []
        for source in node.inputs:
            if self._scene.roles.get(source) is Role.FOLDED:
                operands += self._formula(item, source, SHORT_LINE)
        if operands:
            return {"label": lines([sign, *operands]), "margin": ".03,0"}
        return {
            "label": f"<{sign}>",
            "shape": "circle",
            "fixedsize": "shape",
            "width": ".36",
            "margin": "0",
        }

    def _name_row(self, item: Item, is_named: bool) -> str:
        is_from_another_layer = item.kind is Kind.COPY and item.tensor.op
        if is_from_another_layer or self._names.needs_path(item.tensor):
            name = self._names.full(item.tensor)
        else:
            name = self._names.timed(item.tensor)
        return text(name, 19, bold=True) if is_named else text(name, SMALL, self._theme.grey)

    def _value_row(self, node: Tensor) -> str:
        if node.size > MAX_NUMBERS:
            return text(f"shape {node.shape}", SMALL)
        return text(f"= {_in_few_digits(self._scene.run.value(node))}", SMALL)

    def _gradient_row(self, gradient: Array, is_output: bool) -> str:
        sign = "∂" if self._scene.direction else "∇"
        size = norm(gradient)
        if is_output and not self._every_op and gradient.size == 1:
            words = f"∂{self._names.bare(self._scene.run.output)} = {_in_few_digits(gradient)}"
        elif not self._every_op:
            words = f"{sign} {size:.3g}"
        elif gradient.size > MAX_NUMBERS:
            words = f"‖{sign}‖ {size:.3g}"
        else:
            words = f"{sign} {_in_few_digits(gradient)}"
        return text(words, SMALL, self._theme.ink if np.isfinite(size) else self._theme.alarm)

    def _formula(self, item: Item, node: Tensor, width: int) -> list[str]:
        """The lines of the formula of `node`, as it stands inside `item`."""
        block = None if item.kind is Kind.COPY else item.block
        name_of = partial(self._name_in_formula, block)
        call = self._scene.calls.get(node)
        for depth in (8, 4, 2, 1):
            written = call.formula(name_of) if call else formula(node, name_of, depth)
            if len(written) <= MAX_FORMULA:
                break
        parts = GOOD_PLACE_TO_BREAK.split(written)
        if not self._every_op:
            parts = [re.sub(r" ([+−⊙·]) ", r"\1", part) for part in parts]  # This saves width.
        return [text(line, SMALL) for line in _wrapped(parts, width)]

    def _name_in_formula(self, block: Block | None, node: Tensor) -> str | None:
        """As little of its name as is clear inside that block, or None to write out its op."""
        run, names = self._scene.run, self._names
        track = run.track_of.get(node)
        if track and track.label != track.name and (not block or track.layer is not block.layer):
            return names.full(node)
        if names.needs_path(node):
            return names.full(node)
        if names.is_given(node):
            is_of_this_step = track and not track.is_state and run.block_of.get(node) is block
            return names.bare(node) if is_of_this_step else names.timed(node)
        if self._every_op or (self._scene.roles[node] is Role.BOX and not is_concat(node)):
            return names.bare(node)
        if call := self._scene.calls.get(node):
            return call.formula(partial(self._name_in_formula, block))
        is_plain_number = node.size == 1 and not node.requires_grad
        return None if node.op or is_plain_number else names.bare(node)


def has_bar(item: Item) -> bool:
    return item.kind is Kind.BOX and is_gate(item.tensor) and item.tensor.size > 0


def _bar(gate: Tensor, theme: Theme) -> str:
    """A bar that is filled as far as the gate is open, on average."""
    filled = round(BAR_WIDTH * float(np.nan_to_num(gate.value.mean())))
    empty = BAR_WIDTH - filled
    cells = patch(filled, BAR_HEIGHT, theme.ink) + patch(empty, BAR_HEIGHT, theme.faint)
    return table([cells], size=(BAR_WIDTH, BAR_HEIGHT))


def _wrapped(parts: list[str], width: int) -> list[str]:
    """The parts joined into lines of about that width. Only a very long part is broken."""
    joined = [""]
    for part in parts:
        if joined[-1] and len(joined[-1] + part) > width:
            joined.append("")
        joined[-1] += part
    wrapped = []
    for line in joined:
        wrapped += textwrap.wrap(line.strip(), MAX_LINE, break_long_words=False)
    return wrapped


def _in_few_digits(value: Array) -> str:
    return format_array(value, digits=4 if value.size < MAX_NUMBERS else 2)
