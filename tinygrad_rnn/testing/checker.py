"""`gradcheck`: every recorded op on its own, and then the whole function end to end."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.tensor import Parameter, Tensor
from tinygrad_rnn.engine.trees import Tree, leaves, map_leaves, number_lists_as_arrays
from tinygrad_rnn.testing.arguments import Label, input_labels, refuse_inputs_in_one_tuple
from tinygrad_rnn.testing.by_hand import check_by_hand
from tinygrad_rnn.testing.comparison import Verdict
from tinygrad_rnn.testing.computation import (
    Computation,
    Restriction,
    as_one_output,
    with_same_draws,
)
from tinygrad_rnn.testing.dependencies import Dependencies, as_float64_leaves
from tinygrad_rnn.testing.diagnosis import brief_name
from tinygrad_rnn.testing.end_to_end import EndToEnd
from tinygrad_rnn.testing.flat import is_float
from tinygrad_rnn.testing.frameworks.checker import check_in_framework
from tinygrad_rnn.testing.frameworks.choosing import adapter_for, framework_of_call
from tinygrad_rnn.testing.results import NothingChecked, Report
from tinygrad_rnn.testing.rules import check_ops


def gradcheck(
    f: Callable[..., Any],
    *inputs: Tree,
    order: int = 1,
    gradient: Callable[..., Tree] | Tree = None,
    reference: Callable[..., Tree] | None = None,
    rng: "int | np.random.Generator" = 0,
    framework: str | None = None,
) -> Report:
    """Check the gradients of `f(*inputs)` by finite differences, or raise a `GradientError`.

    `f` is any function or module. All float inputs and every parameter that it reaches are checked,
    in float64, and left as they were. `order=2` checks second derivatives as well.

    >>> print(gradcheck(lambda w, x: tg.tanh(w * x), 0.5, [1.0, 2.0]))
    No wrong gradient (2 ops checked one by one; end to end: w, x).

    For a backward pass written by hand in NumPy, pass it as `gradient`. It is called as
    `gradient(*inputs)` if `f` returns one number, and else as `gradient(upstream, *inputs)`.

    >>> print(gradcheck(lambda x: np.sin(x).sum(), [1.0, 2.0], gradient=lambda x: np.cos(x)))
    No wrong gradient (end to end: x).

    If it is wrong, the error names the mistake. That needs a graph, so `f` must also run on
    Tensors, or else `reference` must be the same function written in ops.

    Given PyTorch's or JAX's arrays, it checks that framework's gradients. `f` may then also be an
    `autograd.Function`, a PyTorch module or a `custom_vjp`. Where neither `f` nor the inputs show
    the framework, pass `framework="torch"` or `"jax"`.
    """
    if not callable(f):
        raise TypeError("gradcheck calls f itself: write gradcheck(f, x), not gradcheck(f(x))")
    if not isinstance(order, int) or order < 1:
        raise ValueError(f"order must be a whole number of at least 1, not {order!r}")
    rng = np.random.default_rng(rng)

    if gradient is None and reference is not None:
        raise ValueError("reference= helps to name a mistake in gradient=, so pass that too")
    by_hand = gradient is not None
    adapter = adapter_for(f, framework or framework_of_call(f, inputs, by_hand), by_hand)
    if adapter:
        return check_in_framework(adapter, inputs, order, rng)

    # Steps may overflow or leave the domain, and the checker expects that.
    with np.errstate(all="ignore"), modes.using(building_graph=True):
        if gradient is not None:
            if order > 1:
                raise ValueError("a gradient written by hand can only be checked at order 1")
            return check_by_hand(f, gradient, inputs, rng, reference)
        refuse_inputs_in_one_tuple(f, inputs)
        with modes.using(in_transform=True):  # A jitted function then runs op by op.
            return _check_on_tensors(f, inputs, order, rng)


def _check_on_tensors(
    f: Callable[..., Any], inputs: tuple[Tree, ...], order: int, rng: np.random.Generator
) -> Report:
    """Find the variables, which are the float inputs and the parameters, and check them."""
    inputs = map_leaves(_floats_as_tensor, number_lists_as_arrays(inputs))
    labels: dict[Tensor, Label] = {}
    for x, label in zip(leaves(inputs), input_labels(f, inputs), strict=True):
        if is_float(x):
            labels[x] = Label(label.argument, brief_name(x.name or label.text))

    def call() -> Tree:
        return f(*map_leaves(lambda x: x, inputs))  # The lists are new, since f may change them.

    with as_float64_leaves(labels):
        for x in labels:
            x.requires_grad = True
        dependencies = Dependencies(call)
        with as_float64_leaves(dependencies.tensors):
            report = Report()
            _add_parameters(dependencies, labels, report)
            if not labels:
                raise NothingChecked(
                    "nothing could be checked: f has no float input and reaches no parameter. "
                    "Whole numbers count as indices, so write 3.0 for 3."
                )
            run = with_same_draws(lambda: as_one_output(call()), dependencies.generators)
            forward = Computation(run, list(labels))
            end_to_end = EndToEnd(labels, dependencies, rng)
            _check_first_order(forward, end_to_end, report)
            _check_higher_orders(forward, end_to_end, order)
            _refuse_an_empty_pass(forward, report)
            return report


def _floats_as_tensor(x: object) -> object:
    if is_float(x) and not isinstance(x, Tensor):
        return Tensor(x, dtype=np.float64)
    return x


def _add_parameters(
    dependencies: Dependencies, labels: dict[Tensor, Label], report: Report
) -> None:
    """Give a label to each parameter that will be checked, and report those that will not."""
    for x in dependencies.tensors:
        if x in labels:
            continue
        name = brief_name(dependencies.paths.get(x) or x.name or f"parameter{len(labels)}")
        if x.requires_grad:
            labels[x] = Label(name, name)
        elif isinstance(x, Parameter):
            report.unchecked.append(name)  # It is frozen.


def _check_first_order(forward: Computation, end_to_end: EndToEnd, report: Report) -> None:
    for node, measured in check_ops(forward.nodes, 1, end_to_end.rng).items():
        if measured:
            report.ops += 1
        elif node.op and node.op.name not in report.unresolved:
            report.unresolved.append(node.op.name)

    if not np.array_equal(forward.run().value, forward.output.value, equal_nan=True):
        raise NothingChecked(
            "nothing could be checked end to end: two calls of f gave different results. Draw "
            "random numbers with tg.random_like from a generator that outlives the call, or from "
            "a fixed seed, and carry no state from call to call."
        )
    verdicts = end_to_end.check(forward, 1)
    if not forward.output.requires_grad:
        raise NothingChecked("nothing could be checked: f returns no Tensor that has a gradient.")

    non_finite = _with_non_finite_gradients(forward)
    for variable, verdict in verdicts.items():
        name = end_to_end.labels[variable].text
        if verdict is not Verdict.UNKNOWN:
            report.checked.append(name)
        if verdict is Verdict.UNKNOWN or variable in non_finite:
            report.unresolved.append(name)
    report.cuts = [end_to_end.describe(cut) for cut in end_to_end.dependencies.cuts]


def _with_non_finite_gradients(forward: Computation) -> set[Tensor]:
    """The variables with an element that had to be left out, as after an overflow."""
    whole = Restriction(forward, forward.variables)
    upstream = np.where(np.isfinite(forward.output.value), 1.0, 0.0)
    gradients = whole.node_gradients(whole.x, upstream)
    return {x for x in forward.variables if not np.isfinite(gradients.get(x, 0)).all()}


def _check_higher_orders(forward: Computation, end_to_end: EndToEnd, highest: int) -> None:
    rng = end_to_end.rng
    computation = forward
    for order in range(2, highest + 1):
        computation = computation.derivative(rng)
        made_by_rules = computation.nodes[len(forward.nodes) :]
        check_ops(made_by_rules, 1, rng)
        check_ops(forward.nodes, order, rng)
        end_to_end.check(computation, order)


def _refuse_an_empty_pass(forward: Computation, report: Report) -> None:
    if not np.isfinite(forward.output.value).any():
        raise NothingChecked(
            "nothing could be checked end to end: at these inputs the output of f is empty or "
            "not finite. Try other values."
        )
    if not report.ops and not report.checked:
        raise NothingChecked(
            "nothing could be checked: at these inputs f is too rough, or its slopes too small, "
            "for finite differences. Try other values."
        )
