"""`check_gradients`: a Hypothesis property in one line."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from typing import Any, cast

from tinygrad_rnn import nn
from tinygrad_rnn.testing.by_hand import required_parameters
from tinygrad_rnn.testing.cases import Case, name_of
from tinygrad_rnn.testing.checker import gradcheck
from tinygrad_rnn.testing.extra import hypothesis, st
from tinygrad_rnn.testing.networks import unrolled
from tinygrad_rnn.testing.results import GradientError, NothingChecked
from tinygrad_rnn.testing.values import DOMAIN, Domain, broadcastable, operands


def check_gradients(
    f: Callable[..., Any],
    signature: str | None = None,
    *,
    domain: Domain | Sequence[Domain] = DOMAIN,
    batch_dims: int = 0,
    order: int = 1,
    gradient: Callable[..., Any] | None = None,
    settings: hypothesis.settings | None = None,
) -> Callable[[], None]:
    """Run `gradcheck` on many drawn inputs, and shrink a failure to the smallest one.

    `signature` gives the shapes, as in "(m,k),(k,n)->(m,n)". Without one, the arguments broadcast
    against each other, and a cell or its class is run over a sequence. `domain` is `(low, high)` or
    a strategy for one element, or a list of those with one for each argument.

    The property runs at once. It is also returned, as a test that pytest can collect.
    """
    cases = cases_for(f, signature, domain, batch_dims)

    def test() -> None:
        check_cases(cases, order=order, gradient=gradient, settings=settings)

    test()
    return test


def cases_for(
    f: Any, signature: str | None, domain: Domain | Sequence[Domain], batch_dims: int = 0
) -> st.SearchStrategy[Case]:
    is_cell = isinstance(f, nn.Cell) or (isinstance(f, type) and issubclass(f, nn.Cell))
    if is_cell and signature is None:
        return unrolled(f, domain=cast("Domain", domain))
    if not callable(f) or isinstance(f, type):
        raise TypeError(f"expected a function, an op, a module or a cell's class, but got {f!r}")
    if not isinstance(signature, str | None):
        raise TypeError(
            'check_gradients draws the inputs itself, and takes their shapes, as "(m,k),(k,n)". '
            "For inputs of your own, use gradcheck(f, x)."
        )
    if signature is not None:
        inputs = operands(signature, domain, batch_dims=batch_dims)
    elif count := len(required_parameters(f)):
        inputs = broadcastable(count, domain)
    else:
        raise ValueError('cannot tell how many arguments f takes. Give a signature, as "(n),(n)".')
    name = name_of(f, "f")
    return inputs.map(lambda drawn: Case(name, drawn, names={name: f}))


def check_cases(
    cases: st.SearchStrategy[Case],
    *,
    order: int = 1,
    gradient: Callable[..., Any] | None = None,
    settings: hypothesis.settings | None = None,
    seed: int | None = None,
) -> int:
    """Check drawn cases, and return how many of them had something to check."""
    options = [f"order={order}"] * (order > 1)
    options += [f"gradient={name_of(gradient, 'gradient')}"] * (gradient is not None)
    checked, reason = 0, ""

    # A check makes many calls of f, so how long it takes says nothing about f. And the error
    # already says more than the slow explain phase would.
    phases = set((settings or hypothesis.settings()).phases) - {hypothesis.Phase.explain}

    @hypothesis.settings(settings, deadline=None, report_multiple_bugs=False, phases=phases)
    @hypothesis.given(cases)
    def gradients_are_right(case: Case) -> None:
        nonlocal checked, reason
        try:
            gradcheck(case.f, *case.inputs, order=order, gradient=gradient)
            checked += 1
        except NothingChecked as error:  # such as log(−1). It only matters if all are like that
            reason = str(error)
        except GradientError as error:
            code = textwrap.indent(case.code(*options), "    ")
            error.args = (f"{error}\n  the smallest case found:\n{code}",)
            raise
        except Exception as error:
            error.add_note(
                f"The drawn case was:\n{textwrap.indent(case.code(*options), '    ')}\nIf f needs "
                'certain shapes or values, give a signature, as "(m,k),(k,n)", or a domain.'
            )
            raise

    (gradients_are_right if seed is None else hypothesis.seed(seed)(gradients_are_right))()
    if not checked:
        raise NothingChecked(f"in every drawn case, {reason}")
    return checked
