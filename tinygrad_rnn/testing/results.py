"""How a check ends."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["dropped", "factor", "step", "transpose", "sign"]

MAX_NAMES_SHOWN = 12


class GradientError(AssertionError):
    """A gradient is wrong.

    `op` names the op whose rule is at fault, `argument` is the position of that rule's input, and
    `step` is the time step. Where no rule is at fault, as with a cut graph, `op` is None and
    `argument` is the position of the function's input or the name of a parameter.

    For a backward pass written by hand, `mistake` is the kind of mistake that gives its numbers:
    "dropped", "factor", "step", "transpose" or "sign". It is None if none of those does.

    >>> from tinygrad_rnn.testing import gradcheck
    >>> @tg.primitive(lambda g, y, x: g * x)  # The slope should be 2x.
    ... def square(x):
    ...     return x * x
    >>> try:
    ...     gradcheck(square, 3.0)
    ... except GradientError as error:
    ...     print(error.op, error.argument)
    square 0
    """

    def __init__(
        self,
        message: str,
        op: str | None = None,
        argument: int | str | None = None,
        step: int | None = None,
        mistake: Kind | None = None,
    ) -> None:
        super().__init__(message)
        self.op = op
        self.argument = argument
        self.step = step
        self.mistake = mistake


class NothingChecked(GradientError):
    """No gradient could be compared with a finite difference, so a pass would mean nothing.

    >>> from tinygrad_rnn.testing import gradcheck
    >>> try:
    ...     gradcheck(lambda x: x > 0, 1.0)
    ... except NothingChecked as error:
    ...     print(error)
    nothing could be checked: f returns no Tensor that has a gradient.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)


@dataclass
class Report:
    """What a check that passed has covered, and what it has not.

    >>> from tinygrad_rnn.testing import gradcheck
    >>> report = gradcheck(lambda a, b: a * b, 2.0, 3.0, gradient=lambda a, b: (None, a))
    >>> report.checked, report.unchecked
    (['b'], ['a'])
    >>> print(report)
    No wrong gradient (end to end: b; not checked: a).
    """

    ops: int = 0  # How many recorded ops had their rules checked alone.
    checked: list[str] = field(default_factory=list)  # Inputs and parameters, checked end to end.
    unresolved: list[str] = field(default_factory=list)  # Where a slope could not be measured.
    cuts: list[str] = field(default_factory=list)  # Cuts of the graph with no measurable effect.
    unchecked: list[str] = field(default_factory=list)  # What had no gradient to compare.
    in_float32: bool = False  # Whether PyTorch or JAX code could not be checked in float64.

    def __str__(self) -> str:
        parts = []
        if self.ops:
            noun = "op" if self.ops == 1 else "ops"
            parts.append(f"{self.ops} {noun} checked one by one")
        if self.checked:
            parts.append(f"end to end: {_listed(self.checked)}")
        if self.unchecked:
            parts.append(f"not checked: {_listed(self.unchecked)}")
        if self.unresolved:
            parts.append(f"could not measure: {_listed(self.unresolved)}")
        if self.cuts:
            parts.append(f"no effect seen from {_listed(self.cuts)}")
        if self.in_float32:
            parts.append("only as exact as float32")
        return f"No wrong gradient ({'; '.join(parts)})."


def _listed(names: list[str]) -> str:
    text = ", ".join(names[:MAX_NAMES_SHOWN])
    if len(names) > MAX_NAMES_SHOWN:
        text += f" and {len(names) - MAX_NAMES_SHOWN} more"
    return text
