"""The wording of a failed check of PyTorch or JAX code."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tinygrad_rnn.testing.comparison import FlatGradient, GradientClaim, Mismatch
from tinygrad_rnn.testing.diagnosis import brief, brief_name, row, wrong_at
from tinygrad_rnn.testing.flat import Part, element_at, output_parts, unflatten
from tinygrad_rnn.testing.frameworks.claims import Point, Ties
from tinygrad_rnn.testing.frameworks.interface import Adapter
from tinygrad_rnn.testing.hints import Move, Suspect, hint_rows, is_square
from tinygrad_rnn.testing.locating import locate, worst_input
from tinygrad_rnn.testing.results import GradientError

MAX_TIED_SHOWN = 4

WRONG_ONLY_HERE = (
    "the function is smooth, and the gradient is right on every side of this point. Look for a "
    "comparison, or an op such as relu, abs or where, that is exactly at its kink."
)
SHARES = (
    "equal elements may share a gradient in any way, but the shares must add up to the slope. "
    "Look for >= or == that gives each of them all of it, or > that gives none of them any."
)
HIGHER_ORDER = (
    "the backward pass has the right value and the wrong slope. Does it use a result that was "
    "computed or saved without a gradient?"
)


@dataclass
class Failures:
    """The errors of one function at one order."""

    adapter: Adapter
    order: int
    explain: bool

    def wrong_gradient(
        self, point: Point, number: int, claim: GradientClaim, mismatch: Mismatch
    ) -> GradientError:
        argument, name = point.call.labels[number]
        if self.adapter.rule and isinstance(argument, int):
            title = f"{self._subject()} is {wrong_at(self.order)} for argument {argument} ({name})"
        else:
            title = f"the gradient of {name} is {wrong_at(self.order)}"
        if not self.explain:
            return self._error(title, [], argument)

        inputs = [Part(name, point.values[number].shape)]
        outputs = output_parts(point.output_shapes, "output" if self.order == 1 else "gradient")
        _, lines = locate(claim, mismatch, inputs, outputs, "backward gives")
        lines += self._hint_rows(point, number, mismatch) + self._rule_rows(point)
        return self._error(title, lines, argument)

    def wrong_at_a_tie(self, ties: Ties, claim: GradientClaim, mismatch: Mismatch) -> GradientError:
        title = f"{self._subject()} is {wrong_at(self.order)} at a tie"
        if not self.explain:
            return self._error(title, [])

        point = ties.point
        labels = point.call.labels
        parts = [Part(label.text, x.shape) for label, x in zip(labels, point.values, strict=True)]
        group = worst_input(claim, mismatch)
        tied = [element_at(int(i), parts) for i in np.flatnonzero(ties.groups == group)]
        names = [name for _, name in tied[:MAX_TIED_SHOWN]]
        if len(tied) > MAX_TIED_SHOWN:
            names.append("…")

        # Only the common value t of this one group moves.
        direction = np.where(np.arange(claim.x.size) == group, mismatch.direction, 0)
        common_values = [Part("t", ())] * claim.x.size
        outputs = output_parts(point.output_shapes)
        only_t = mismatch._replace(direction=direction)
        _, lines = locate(claim, only_t, common_values, outputs, "backward gives")
        lines = [row("moving together", " = ".join([*names, "t"])), *lines, row("hint", SHARES)]
        first_variable, _ = tied[0]
        return self._error(title, lines + self._rule_rows(point), labels[first_variable].argument)

    def backward_raised(self, error: BaseException | None) -> GradientError:
        return self._error(f"{self._subject()} fails", [_raised_row(error)])

    def unmet(self, fault: str, error: Exception | None) -> GradientError:
        lines = [row("fault", fault)]
        if error:
            lines.append(_raised_row(error))
        return self._error(f"{self._subject()} is wrong", lines)

    def no_derivative(self, order: int, error: BaseException) -> NotImplementedError:
        return NotImplementedError(
            f"{self._subject()} is right up to order {order - 1}, and {self.adapter.framework} "
            f"cannot differentiate it again: {brief(error, 300)}"
        )

    def _subject(self) -> str:
        if self.adapter.rule:
            return f"the backward rule of {brief_name(self.adapter.rule)}"
        return "the backward pass"

    def _error(
        self, title: str, lines: list[str], argument: int | str | None = None
    ) -> GradientError:
        return GradientError("\n".join([title, *lines]), self.adapter.rule, argument)

    def _rule_rows(self, point: Point) -> list[str]:
        names = point.call.rule_names()
        if self.adapter.rule or not names:
            return []
        return [row("custom rules", brief(", ".join(names)))]

    def _hint_rows(self, point: Point, number: int, mismatch: Mismatch) -> list[str]:
        if not np.isnan(mismatch.claimed):
            if point.is_wrong_only_here(number, mismatch):
                return [row("hint", WRONG_ONLY_HERE)]
            if self.order > 1:
                return [row("hint", HIGHER_ORDER)]
            upstreams = unflatten(mismatch.upstream, point.output_shapes)
            gradient = point.call.gradients(point.values, upstreams)[number]
            if gradient is None:
                return [row("hint", self.adapter.no_gradient)]

        def suspect_after(move: Move) -> Suspect:
            return _suspect(point.at([move(value) for value in point.values]), number)

        return hint_rows(_suspect(point, number), mismatch, suspect_after)


def _raised_row(error: BaseException | None) -> str:
    return row("it raised", f"{type(error).__name__}: {brief(error, 400)}")


def _suspect(point: Point, number: int) -> Suspect:
    """The claim, with what the backward pass would give if another input were transposed."""
    repairs: dict[str, FlatGradient] = {}
    for other, (argument, name) in enumerate(point.call.labels):
        is_an_input = isinstance(argument, int)
        if other == number or not is_an_input or not is_square(point.values[other].shape):
            continue
        values = list(point.values)
        values[other] = values[other].mT
        hint = f"{name} is transposed the wrong way. Add a .T, or take one away."
        with suppress(Exception):  # The function may not take the transposed matrix.
            repairs[hint] = point.at(values).claim([number]).gradient
    return Suspect(point.claim([number]), point.values[number].shape, repairs)
