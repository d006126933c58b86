"""The forward and backward passes of PyTorch code, on NumPy arrays."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch

from tinygrad_rnn.engine.details.draws import global_sources, rewinding
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.trees import Tree, leaves, with_leaves
from tinygrad_rnn.testing.arguments import Label, input_labels
from tinygrad_rnn.testing.diagnosis import brief_name
from tinygrad_rnn.testing.flat import is_float
from tinygrad_rnn.testing.frameworks.interface import Call, Gradients, Requirement
from tinygrad_rnn.testing.frameworks.torch_state import (
    CapturedState,
    Casts,
    has_slopes,
    in_precision_of,
)

Tensors: TypeAlias = "list[torch.Tensor]"


class TorchCall(Call):
    """The variables are the inputs, then the parameters, then any upstream gradients."""

    def __init__(
        self,
        f: Callable[..., Any],
        declared: Callable[..., Any],
        inputs: tuple[Tree, ...],
        state: CapturedState,
    ) -> None:
        self.f = f
        self.inputs = inputs
        self.state = state
        self.casts = Casts(state.precision)
        self.parameters: Tensors = []
        self.left_out: list[int] = []  # The indices of the outputs that are not compared.
        self.lower_orders = 0  # How many times `f` is differentiated in the forward pass.

        # As in PyTorch, `requires_grad` chooses the inputs. If none has it, all are checked.
        self.given = leaves(inputs)
        floats = [i for i, x in enumerate(self.given) if has_slopes(x) and _is_dense(x)]
        self.positions = [i for i in floats if self.given[i].requires_grad] or floats
        self.labels, self.values, self.unchecked = [], [], []
        for i, label in enumerate(input_labels(declared, inputs)):
            if i in self.positions:
                self.labels.append(label)
                self.values.append(_as_array(self.given[i]))
            elif has_slopes(self.given[i]) or is_float(self.given[i]):
                self.unchecked.append(label.text)

    def run_capturing(self, state: CapturedState, module: torch.nn.Module | None) -> None:
        arguments = self._arguments(self._input_variables(self.values))
        with Casts(state.precision), state.capturing(arguments):
            if module is not None:
                state.capture_module(module)
            self._call(arguments)

    def add_parameters(self) -> None:
        """Make variables of the captured tensors that need a gradient."""
        tensors = [saved.tensor for saved in self.state.tensors.values()]
        # Moving a parameter would not move what was computed from it before the call.
        used_earlier = _leaf_ids(tensors)
        for number, x in enumerate(x for x in tensors if x.is_leaf and x.requires_grad):
            name = brief_name(self.state.names.get(id(x), f"parameter{number}"))
            if id(x) in used_earlier:
                self.unchecked.append(name)
                continue
            self.parameters.append(x)
            self.labels.append(Label(name, name))
            self.values.append(_as_array(x))
        for x in tensors:
            if isinstance(x, torch.nn.Parameter) and not x.requires_grad:
                self.unchecked.append(brief_name(self.state.names.get(id(x), "a frozen parameter")))

    def choose_outputs(self) -> None:
        """An output with no gradient is meant as a statistic, unless no output has one."""
        _, outputs = self._forward(self.values)
        if any(output.requires_grad for output in outputs):
            self.left_out = [i for i, output in enumerate(outputs) if not output.requires_grad]
            self.unchecked += [f"float output {i}" for i in self.left_out]

    def outputs(self, values: list[Array]) -> list[Array]:
        _, outputs = self._forward(values)
        return [_as_array(output) for output in outputs]

    def gradients(self, values: list[Array], upstreams: list[Array]) -> Gradients:
        variables, outputs = self._forward(values)
        return self._backward(variables, outputs, _like_each(upstreams, outputs))

    def derivative(self, upstreams: list[Array]) -> Call:
        call = copy.copy(self)
        call.lower_orders += 1
        call.values = self.values + upstreams
        call.labels = self.labels + [Label("upstream", "upstream")] * len(upstreams)
        return call

    def narrow_dtypes(self) -> set[str]:
        narrow = self.casts.dtypes - {torch.float64, torch.complex128}
        return {str(dtype).removeprefix("torch.") for dtype in narrow}

    def rule_names(self) -> list[str]:
        _, outputs = self._forward(self.values)
        custom = torch.autograd.function.BackwardCFunction
        names = [node.name() for node in _graph(outputs) if isinstance(node, custom)]
        return sorted({name.removesuffix("Backward") for name in names})

    def _call(self, arguments: tuple[Tree, ...]) -> Tree:
        with rewinding(global_sources()):
            return self.f(*arguments)

    def _input_variables(self, values: list[Array]) -> Tensors:
        inputs = [self.given[i] for i in self.positions]
        return [x.requires_grad_() for x in _like_each(values[: len(inputs)], inputs)]

    def _arguments(self, variables: Tensors) -> tuple[Tree, ...]:
        """Copies, laid out in memory like the inputs. `f` may change them in place."""
        arguments = list(self.given)
        for i, x in enumerate(self.given):
            if isinstance(x, torch.Tensor) and i not in self.positions:
                dtype = in_precision_of(x.dtype, self.state.precision)
                arguments[i] = x.detach().to(dtype, copy=True)
        for i, variable in zip(self.positions, variables, strict=True):
            arguments[i] = _laid_out_like(self.given[i], variable)
        return tuple(with_leaves(self.inputs, arguments))

    def _forward(self, values: list[Array], only: int | None = None) -> tuple[Tensors, Tensors]:
        """The variables and the outputs. With `only`, no other input needs a gradient."""
        self.state.reset()
        variables = self._input_variables(values)
        for number, variable in enumerate(variables):
            variable.requires_grad_(only in (None, number))
        arguments = self._arguments(variables)
        for parameter in self.parameters:
            parameter.data.copy_(_like(values[len(variables)], parameter))
            variables.append(parameter)

        with self.casts:
            floats = [x for x in leaves(self._call(arguments)) if has_slopes(x)]
            outputs = [x.to_dense() for i, x in enumerate(floats) if i not in self.left_out]
            for _ in range(self.lower_orders):
                upstreams = _like_each(values[len(variables) :][: len(outputs)], outputs)
                upstreams = [upstream.requires_grad_() for upstream in upstreams]
                outputs = _differentiable_gradients(variables, outputs, upstreams)
                variables += upstreams
        return variables, outputs

    def _backward(self, variables: Tensors, outputs: Tensors, upstreams: Tensors) -> Gradients:
        """This calls `backward()` as training does, since some rules call it again inside."""
        for variable in variables:
            variable.grad = None
        outputs, upstreams = _with_gradients(outputs, upstreams)
        if any(node.name() == "torch::autograd::Error" for node in _graph(outputs)):
            raise NotImplementedError("a backward is marked @once_differentiable")
        wanted = None
        if _leaf_ids(outputs) - {id(variable) for variable in variables}:
            wanted = [x for x in variables if x.requires_grad]  # No other `.grad` may change.
        with self.casts:
            torch.autograd.backward(outputs, upstreams, retain_graph=True, inputs=wanted)
        return [None if x.grad is None else _as_array(x.grad) for x in variables]

    # The rest is what PyTorch requires of a `backward`, each as two results that must be equal.

    def requirements(self, upstreams: list[Array]) -> Iterator[Requirement]:
        if not self.rule_names():
            return  # PyTorch's own rules meet them.
        yield Requirement(
            "it changes the upstream gradient in place, which other ops may share. Clone it first.",
            partial(self._upstreams_before_and_after, upstreams),
        )
        yield Requirement(
            "a second backward pass over the same graph differs. Does it change what was saved?",
            partial(self._first_and_second_pass, upstreams),
        )
        yield Requirement(
            "it needs an upstream gradient that is contiguous. Call .contiguous() on it.",
            partial(self._without_and_with_gaps, upstreams),
        )
        if len(upstreams) > 1:
            for number in range(len(upstreams)):
                yield Requirement(
                    f"it fails when only output {number} is used. Other gradients may be None.",
                    partial(self._with_zeros_and_with_one_output, upstreams, number),
                )
        if len(self.positions) > 1:
            for number, label in enumerate(self.labels[: len(self.positions)]):
                yield Requirement(
                    f"it fails when no input but {label.text} needs a gradient. Look at the "
                    "indices of ctx.needs_input_grad.",
                    partial(self._with_all_and_with_one_input, upstreams, number),
                )

    def _upstreams_before_and_after(self, upstreams: list[Array]) -> tuple[Gradients, Gradients]:
        variables, outputs = self._forward(self.values)
        tensors = _like_each(upstreams, outputs)
        self._backward(variables, outputs, tensors)
        return upstreams, [_as_array(tensor) for tensor in tensors]

    def _first_and_second_pass(self, upstreams: list[Array]) -> tuple[Gradients, Gradients]:
        variables, outputs = self._forward(self.values)
        first = self._backward(variables, outputs, _like_each(upstreams, outputs))
        return first, self._backward(variables, outputs, _like_each(upstreams, outputs))

    def _without_and_with_gaps(self, upstreams: list[Array]) -> tuple[Gradients, Gradients]:
        expected = self.gradients(self.values, upstreams)
        variables, outputs = self._forward(self.values)
        with_gaps = [torch.stack([x, -x], -1)[..., 0] for x in _like_each(upstreams, outputs)]
        return expected, self._backward(variables, outputs, with_gaps)

    def _with_zeros_and_with_one_output(
        self, upstreams: list[Array], number: int
    ) -> tuple[Gradients, Gradients]:
        with_zeros = [np.zeros(upstream.shape) for upstream in upstreams]
        with_zeros[number] = upstreams[number]
        expected = self.gradients(self.values, with_zeros)
        variables, outputs = self._forward(self.values)
        output = outputs[number]
        return expected, self._backward(variables, [output], [_like(upstreams[number], output)])

    def _with_all_and_with_one_input(
        self, upstreams: list[Array], number: int
    ) -> tuple[Gradients, Gradients]:
        expected = self.gradients(self.values, upstreams)
        variables, outputs = self._forward(self.values, only=number)
        found = self._backward(variables, outputs, _like_each(upstreams, outputs))
        return [expected[number]], [found[number]]


def _with_gradients(outputs: Tensors, upstreams: Tensors) -> tuple[Tensors, Tensors]:
    """The outputs that have a gradient, and their upstream gradients."""
    kept = [i for i, output in enumerate(outputs) if output.requires_grad]
    return [outputs[i] for i in kept], [upstreams[i] for i in kept]


def _differentiable_gradients(variables: Tensors, outputs: Tensors, upstreams: Tensors) -> Tensors:
    outputs, upstreams = _with_gradients(outputs, upstreams)
    found = torch.autograd.grad(
        outputs, variables, upstreams, create_graph=True, materialize_grads=True
    )
    return [gradient.to_dense() for gradient in found]


def _graph(tensors: Iterable[torch.Tensor]) -> set[torch.autograd.graph.Node]:
    """The nodes that these tensors were computed by."""
    found = set()
    waiting = [tensor.grad_fn for tensor in tensors]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found:
            found.add(node)
            waiting += [source for source, _ in node.next_functions]
    return found


def _leaf_ids(tensors: Iterable[torch.Tensor]) -> set[int]:
    """The ids of the leaves that need a gradient and that these tensors were computed from."""
    nodes = _graph(tensors)
    return {id(node.variable) for node in nodes if node.name().endswith("::AccumulateGrad")}


def _is_dense(tensor: torch.Tensor) -> bool:
    return bool(tensor.layout == torch.strided)


def _as_array(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().to_dense()
    if tensor.is_complex():
        tensor = torch.stack([tensor.real, tensor.imag], -1)
    return np.array(tensor.double().numpy(force=True), order="C")


def _like(array: Array, other: torch.Tensor) -> torch.Tensor:
    """A tensor in the default precision. It is complex if the other is, and on the same device."""
    tensor = torch.tensor(array, dtype=torch.get_default_dtype(), device=other.device)
    return torch.complex(*tensor.unbind(-1)) if other.is_complex() else tensor


def _like_each(arrays: list[Array], others: Tensors) -> Tensors:
    return [_like(array, other) for array, other in zip(arrays, others, strict=True)]


def _laid_out_like(given: torch.Tensor, variable: torch.Tensor) -> torch.Tensor:
    """A copy of the variable, with the strides of the given tensor unless its elements overlap."""
    reach = 0  # How far in memory the axes with shorter strides reach.
    for stride, size in sorted(zip(given.stride(), given.shape, strict=True)):
        if size > 1 and stride <= reach:
            return variable.clone()
        reach += stride * max(size - 1, 0)
    memory = variable.new_zeros(reach + 1).as_strided(given.shape, given.stride())
    return memory.detach().copy_(variable)
