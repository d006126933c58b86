"""How a check ends."""

from dataclasses import dataclass, field


class GradientError(AssertionError):
    """A gradient is wrong.

    `op` names the op whose rule is at fault, `argument` is the position of that rule's input, and
    `step` is the time step. Where no rule is at fault, as with a cut graph, `op` is None and
    `argument` is the position of the function's input or the name of a parameter.
    """

    def __init__(
        self,
        message: str,
        op: str | None = None,
        argument: int | str | None = None,
        step: int | None = None,
    ) -> None:
        super().__init__(message)
        self.op, self.argument, self.step = op, argument, step


class NothingChecked(GradientError):
    """No gradient could be compared with a finite difference, so a pass would mean nothing."""

    def __init__(self, message: str) -> None:
        super().__init__(message)


@dataclass
class Report:
    """What a check that passed has covered."""

    ops: int = 0  # recorded ops whose rules were checked on their own
    checked: list[str] = field(default_factory=list)  # inputs and parameters, end to end
    unresolved: list[str] = field(default_factory=list)  # where finite differences told nothing
    cuts: list[str] = field(default_factory=list)  # of the graph, with no effect that was measured

    def __str__(self) -> str:
        parts = [f"{self.ops} op{'s' * (self.ops != 1)} checked one by one"] * bool(self.ops)
        parts += [f"end to end: {_some(self.checked)}"] * bool(self.checked)
        parts += [f"could not measure: {_some(self.unresolved)}"] * bool(self.unresolved)
        parts += [f"no effect seen from {_some(self.cuts)}"] * bool(self.cuts)
        return f"No wrong gradient ({'; '.join(parts)})."


def _some(names: list[str]) -> str:
    return ", ".join(names[:12]) + f" and {len(names) - 12} more" * (len(names) > 12)
