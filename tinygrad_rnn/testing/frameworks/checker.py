"""The check of a PyTorch or JAX function, end to end."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.trees import Tree
from tinygrad_rnn.testing.arguments import refuse_inputs_in_one_tuple
from tinygrad_rnn.testing.comparison import Mismatch, Verdict, compare, random_signs
from tinygrad_rnn.testing.differences import FLOAT32_EPSILON, FLOAT64_EPSILON
from tinygrad_rnn.testing.flat import flatten, unflatten
from tinygrad_rnn.testing.frameworks.claims import BackwardRaised, Point, Ties
from tinygrad_rnn.testing.frameworks.failures import Failures
from tinygrad_rnn.testing.frameworks.interface import DTYPES, Adapter, Call
from tinygrad_rnn.testing.results import GradientError, NothingChecked, Report

_RIGHT = (Verdict.RIGHT, Verdict.RIGHT_NEARBY)


@np.errstate(all="ignore")  # Steps may overflow or leave the domain, which is expected.
def check_in_framework(
    adapter: Adapter,
    inputs: tuple[Tree, ...],
    order: int,
    rng: np.random.Generator,
    *,
    explain: bool = True,
    cautious: bool = False,
) -> Report:
    """Without `explain`, a failure is raised at once, with no wrong element and no hint.

    `cautious` is for inputs at which `f` itself may be inexact. It asks for more evidence.
    """
    refuse_inputs_in_one_tuple(adapter.declared, inputs)
    with _in_widest_dtype(adapter, inputs) as call:
        point = Point(call, call.values, _epsilon(call), cautious)
        _refuse_what_cannot_be_compared(point)
        failures = Failures(adapter, 1, explain)
        try:
            report = _check_numbers(point, rng, failures)
        except BackwardRaised as raised:
            raise failures.backward_raised(raised.__cause__) from raised.__cause__
        _check_requirements(point, rng, failures)
        if not report.checked:
            raise NothingChecked(_why_nothing_was_measured(point))

        for level in range(2, order + 1):
            try:
                call = call.derivative(_random_upstreams(point, rng))
                point = Point(call, call.values, point.epsilon, cautious)
                _check_numbers(point, rng, Failures(adapter, level, explain))
            except GradientError:
                raise
            except Exception as error:  # A rule need not have a derivative of its own.
                raise failures.no_derivative(level, error.__cause__ or error) from error
        return report


@contextmanager
def _in_widest_dtype(adapter: Adapter, inputs: tuple[Tree, ...]) -> Iterator[Call]:
    """The call in float64 or, if it does not run in float64, in float32."""
    errors: list[Exception] = []
    for dtype in DTYPES:
        with ExitStack() as stack:
            try:
                call = stack.enter_context(adapter.calling(inputs, dtype))
                _run_both_passes(call)
            except NothingChecked:
                raise
            except Exception as error:
                errors.append(error)
                continue
            yield call
            return

    # Only float32's error is free of complaints about a dtype that the check itself chose.
    in_backward = [error for error in errors if isinstance(error, BackwardRaised)]
    if in_backward:
        cause = in_backward[-1].__cause__
        raise Failures(adapter, 1, explain=True).backward_raised(cause) from cause
    if len(inputs) == 1 and type(inputs[0]) is tuple:
        errors[-1].add_note("f was given the tuple as one input. Write gradcheck(f, x) for f(x).")
    raise errors[-1]


def _run_both_passes(call: Call) -> None:
    if not call.values:
        raise NothingChecked(
            "nothing could be checked: f has no float array among its inputs, and no parameter "
            "that needs a gradient."
        )
    point = Point(call, call.values, FLOAT64_EPSILON, cautious=False)
    claim = point.whole_claim()
    claim.gradient(claim.x, np.ones(point.y.size))


def _epsilon(call: Call) -> float:
    narrow = call.narrow_dtypes()
    too_narrow = sorted(narrow - {"float32", "complex64"})
    if too_narrow:
        raise NothingChecked(
            f"nothing could be checked: f rounds to {too_narrow[0]}, which has too few digits for "
            "finite differences. Let it compute in the dtype of its inputs."
        )
    return FLOAT32_EPSILON if narrow else FLOAT64_EPSILON


def _refuse_what_cannot_be_compared(point: Point) -> None:
    if not np.isfinite(point.y).any():
        raise NothingChecked(
            "nothing could be checked: at these inputs f returns no finite float, alone or in "
            "tuples, lists and dicts."
        )
    if not np.array_equal(point.y, point.at(point.values).y, equal_nan=True):
        raise NothingChecked(
            "nothing could be checked: two calls of f gave different results. Draw random numbers "
            "with the framework or from a fixed seed, and carry no state from call to call."
        )


def _check_numbers(point: Point, rng: np.random.Generator, failures: Failures) -> Report:
    """Compare each variable's gradient alone, so that none hides another, and then the ties."""
    report = Report(unchecked=point.call.unchecked, in_float32=point.epsilon > FLOAT64_EPSILON)
    whole = point.whole_claim()
    gradient = whole.gradient(whole.x, np.where(np.isfinite(point.y), 1.0, 0.0))
    gradients = unflatten(gradient, [value.shape for value in point.values])

    for number, label in enumerate(point.call.labels):
        verdict = _check_variable(point, number, rng, failures)
        if verdict is Verdict.UNKNOWN and point.epsilon == FLOAT64_EPSILON:
            # Code outside the framework, as in NumPy or C, may round to float32 unseen.
            in_float32 = Point(point.call, point.values, FLOAT32_EPSILON, point.cautious)
            verdict = _check_variable(in_float32, number, rng, failures)
            report.in_float32 |= verdict in _RIGHT
        if verdict in _RIGHT:
            report.checked.append(label.text)
        if verdict not in _RIGHT or not np.isfinite(gradients[number]).all():
            report.unresolved.append(label.text)

    ties = Ties(point)
    if ties.exist():
        claim = ties.claim(rng)
        at_ties = compare(claim, rng)
        if isinstance(at_ties, Mismatch):
            raise failures.wrong_at_a_tie(ties, claim, at_ties)
    return report


def _check_variable(
    point: Point, number: int, rng: np.random.Generator, failures: Failures
) -> Verdict:
    claim = point.claim_allowing_artefacts(number)
    verdict = compare(claim, rng)
    if isinstance(verdict, Mismatch):
        raise failures.wrong_gradient(point, number, claim, verdict)
    return verdict


def _check_requirements(point: Point, rng: np.random.Generator, failures: Failures) -> None:
    for fault, both_ways in point.call.requirements(_random_upstreams(point, rng)):
        try:
            expected, found = both_ways()
        except Exception as error:
            raise failures.unmet(fault, error) from error
        for a, b in zip(expected, found, strict=True):
            if not _are_close(a, b, point.epsilon):
                raise failures.unmet(fault, None)


def _are_close(a: Array | None, b: Array | None, epsilon: float) -> bool:
    """Whether two arrays differ by no more than rounding. None stands for zeros."""
    first, second = np.broadcast_arrays(0.0 if a is None else a, 0.0 if b is None else b)
    finite = np.isfinite(first) & np.isfinite(second)
    size = abs(first[finite]).max(initial=1)
    return bool(np.all(abs(first - second)[finite] <= np.sqrt(epsilon) * size))


def _random_upstreams(point: Point, rng: np.random.Generator) -> list[Array]:
    upstream = np.where(np.isfinite(point.y), random_signs(point.y.size, rng), 0)
    return unflatten(upstream, point.output_shapes)


def _why_nothing_was_measured(point: Point) -> str:
    if not flatten(point.values).size:
        return "nothing could be checked: the inputs are empty."
    reason = "nothing could be checked: at these inputs f is too rough, or its slopes too small, "
    if point.epsilon > FLOAT64_EPSILON:
        return reason + (
            "for finite differences in float32, which f rounds to. Try other values, or let f "
            "compute in the dtype of its inputs."
        )
    return reason + "for finite differences. Try other values."
