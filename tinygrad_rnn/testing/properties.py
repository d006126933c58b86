"""`check_gradients`: a Hypothesis property in one line."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from tinygrad_rnn import nn
from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.testing.arguments import (
    count_arguments_to_draw,
    count_required_arguments,
    name_of,
)
from tinygrad_rnn.testing.by_hand import check_by_hand
from tinygrad_rnn.testing.cases import Case
from tinygrad_rnn.testing.checker import gradcheck
from tinygrad_rnn.testing.extra import hypothesis, st
from tinygrad_rnn.testing.frameworks.choosing import (
    OWN,
    adapter_for,
    framework_of_call,
    imported_frameworks,
)
from tinygrad_rnn.testing.frameworks.drawing import FrameworkCase, framework_cases
from tinygrad_rnn.testing.networks import from_own_state, unrolled
from tinygrad_rnn.testing.results import GradientError, NothingChecked, Report
from tinygrad_rnn.testing.values import DOMAIN, Domain, broadcastable, operands

MAX_VARIADIC_INPUTS = 3


def check_gradients(
    f: Callable[..., Any],
    signature: str | None = None,
    *,
    domain: Domain | Sequence[Domain] | None = None,
    batch_dims: int = 0,
    order: int = 1,
    gradient: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
    settings: hypothesis.settings | None = None,
    framework: str | None = None,
) -> Callable[[], None]:
    """Run `gradcheck` on many drawn inputs, and shrink a failure to the smallest one.

    `signature` gives the shapes, as in "(m,k),(k,n)->(m,n)". Without one, the arguments broadcast
    against each other, and a cell or its class is run over a sequence. `domain` is `(low, high)` or
    a strategy for one element, or a list of those with one for each argument. It is (-3, 3) by
    default.

    With `framework="torch"` or `"jax"`, `f` gets that framework's arrays. Its rules are then also
    tried on values up to 50, unless a domain is given.

    The property runs at once. It is also returned, as a test that pytest can collect. A pass prints
    nothing, unless it left an input or a parameter unchecked.

    >>> few = hypothesis.settings(max_examples=5)
    >>> test_product = check_gradients(lambda a, b: a @ b, "(m,k),(k,n)", settings=few)
    """
    by_hand = gradient is not None or reference is not None
    cases = cases_for(f, signature, domain, batch_dims, framework, by_hand=by_hand)

    def test() -> None:
        check_cases(cases, order=order, gradient=gradient, reference=reference, settings=settings)

    test()
    return test


def cases_for(
    f: object,
    signature: str | None,
    domain: Domain | Sequence[Domain] | None,
    batch_dims: int = 0,
    framework: str | None = None,
    *,
    by_hand: bool = False,
    name: str | None = None,
) -> st.SearchStrategy[Case]:
    """Drawn cases of `f`. `name` is what their source calls a PyTorch or JAX object."""
    if not isinstance(signature, str | None):
        raise TypeError(
            'check_gradients draws the inputs itself, and takes their shapes, as "(m,k),(k,n)". '
            "For inputs of your own, use gradcheck(f, x)."
        )
    if not callable(f):
        raise _not_checkable(f)
    adapter = adapter_for(f, framework or framework_of_call(f, (), by_hand), by_hand)
    if adapter:
        return framework_cases(adapter, signature, domain, batch_dims, name)

    if domain is None:
        domain = DOMAIN
    cell = _as_cell(f)
    if cell is not None and signature is None:
        from_drawn_state = unrolled(cell, domain=cast("Domain", domain))
        return from_drawn_state | from_drawn_state.map(from_own_state)
    if isinstance(f, type):
        raise _not_checkable(f)
    if signature is None:
        inputs = _broadcastable_inputs(f, domain)
    else:
        inputs = operands(signature, domain, batch_dims=batch_dims)
    name = name_of(f, "f")
    return inputs.map(lambda drawn: Case(name, drawn, names={name: f}))


def _not_checkable(f: object) -> TypeError:
    return TypeError(f"expected a function, an op, a module or a cell's class, but got {f!r}")


def _as_cell(f: object) -> nn.Cell | type[nn.Cell] | None:
    """The cell or cell's class that `f` is, even under `tg.jit`. None if it is neither."""
    if isinstance(f, type):
        return f if issubclass(f, nn.Cell) else None
    if not inspect.isfunction(f):  # A transform's result is a function, and is not its cell.
        f = getattr(f, "__wrapped__", f)
    return f if isinstance(f, nn.Cell) else None


def _broadcastable_inputs(
    f: Callable[..., Any], domain: Domain | Sequence[Domain]
) -> st.SearchStrategy[tuple[Tensor, ...]]:
    if isinstance(f, Primitive) and f.variadic:
        count = count_required_arguments(f)
        counts = st.integers(count + 1, count + MAX_VARIADIC_INPUTS)
        return counts.flatmap(lambda drawn: broadcastable(drawn, domain))
    return broadcastable(count_arguments_to_draw(f), domain)


def check_cases(
    cases: st.SearchStrategy[Case],
    *,
    order: int = 1,
    gradient: Callable[..., Any] | None = None,
    reference: Callable[..., Any] | None = None,
    settings: hypothesis.settings | None = None,
    seed: int | None = None,
) -> int:
    """Check drawn cases, and return how many of them had something to check."""
    reports: list[Report] = []
    reason = ""  # Why the last case that had nothing to check had nothing.
    drawn: list[Case] = []  # The latest case.

    def check(case: Case, *, explain: bool) -> Report:
        """Explaining a failure is slow, so it is left out while the failure is being shrunk."""
        if isinstance(case, FrameworkCase):
            return case.check(order, explain=explain)
        if gradient is not None and order == 1 and not explain:
            rng = np.random.default_rng(0)
            return check_by_hand(case.f, gradient, case.inputs, rng, explain=False)
        return gradcheck(
            case.f, *case.inputs, order=order, gradient=gradient, reference=reference, framework=OWN
        )

    # A check makes many calls of f, so a deadline would say nothing about f. And the error
    # already says more than the slow explain phase would. Hypothesis files its saved failures by
    # the test function, which is the same here for every f, so none are saved.
    phases = set((settings or hypothesis.settings()).phases) - {hypothesis.Phase.explain}

    @hypothesis.settings(
        settings, deadline=None, database=None, report_multiple_bugs=False, phases=phases
    )
    @hypothesis.given(cases)
    def gradients_are_right(case: Case) -> None:
        nonlocal reason
        drawn[:] = [case]
        try:
            reports.append(check(case, explain=False))
        except NothingChecked as error:  # As for log(−1). It matters only if all cases are so.
            reason = str(error)
        except GradientError:
            raise
        except Exception as error:
            error.add_note(
                f"The drawn case was:\n{_code(case, order, gradient)}\nIf f needs certain shapes "
                'or values, give a signature, as "(m,k),(k,n)", or a domain.'
            )
            if not isinstance(case, FrameworkCase) and imported_frameworks():
                error.add_note('If f is PyTorch or JAX code, pass framework="torch" or "jax".')
            raise

    if seed is not None:
        gradients_are_right = hypothesis.seed(seed)(gradients_are_right)
    try:
        gradients_are_right()
    except GradientError as failure:
        (smallest,) = drawn  # Hypothesis ends by running the smallest failing case again.
        error = failure
        try:
            check(smallest, explain=True)
        except GradientError as explained:
            error = explained
        error.args = (f"{error}\n  the smallest case found:\n{_code(smallest, order, gradient)}",)
        raise error from None
    if not reports:
        raise NothingChecked(f"in every drawn case, {reason}")
    _print_what_was_never_checked(reports)
    return len(reports)


def _code(case: Case, order: int, gradient: Callable[..., Any] | None) -> str:
    """Indented source that checks this one case again."""
    options = []
    if order > 1:
        options.append(f"order={order}")
    if gradient is not None:
        options.append(f"gradient={name_of(gradient, 'gradient')}")
    return textwrap.indent(case.code(*options), "    ")


def _print_what_was_never_checked(reports: list[Report]) -> None:
    checked = {name for report in reports for name in report.checked}
    unchecked = {name for report in reports for name in report.unchecked}
    if unchecked - checked:
        print(f"No wrong gradient (not checked: {', '.join(sorted(unchecked - checked))}).")
