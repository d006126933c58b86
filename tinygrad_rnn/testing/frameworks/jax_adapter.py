"""A JAX function, with or without `custom_vjp` and `custom_jvp`, as the checker needs it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import jax
import jax.experimental
import jax.numpy as jnp
import numpy as np

from tinygrad_rnn.engine.details.draws import global_sources, rewinding
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.trees import Path, Tree, map_leaves, number_lists_as_arrays
from tinygrad_rnn.testing.arguments import Label, labels_at, name_of
from tinygrad_rnn.testing.diagnosis import brief_name
from tinygrad_rnn.testing.flat import is_float
from tinygrad_rnn.testing.frameworks.interface import Adapter, Call, Gradients, Requirement

Arrays: TypeAlias = "list[jax.Array]"
Function: TypeAlias = Callable[[Arrays, Arrays], Arrays]  # Of the variables and the other arrays.

if hasattr(jax, "enable_x64"):
    enable_x64 = jax.enable_x64
else:  # An older version, such as 0.7.
    enable_x64 = jax.experimental.enable_x64


def adapt(f: Callable[..., Any]) -> Adapter:
    return JaxAdapter(f)


class JaxAdapter(Adapter):
    framework = "jax"
    no_gradient = (
        "no gradient arrives: a rule returns None or zeros for it, or stop_gradient cuts the "
        "graph. If it should have none, bind it with functools.partial or a lambda."
    )

    def __init__(self, f: Callable[..., Any]) -> None:
        super().__init__(f)
        self.namespace = {"jnp": jnp}
        if isinstance(f, jax.custom_vjp | jax.custom_jvp):
            self.rule = name_of(f, "f")
        self._passes: dict[Hashable, Passes] = {}  # Drawn cases share what has been compiled.

    @contextmanager
    def calling(self, inputs: tuple[Tree, ...], dtype: str) -> Iterator[Call]:
        # The check steps outside the function's domain, where NaN and infinity are expected.
        with enable_x64(dtype == "float64"), jax.debug_nans(False), jax.debug_infs(False):
            yield self._call(_as_arrays(inputs), dtype)

    def array_source(self, array: Array) -> str:
        return f"jnp.array({array.tolist()})"

    def _call(self, inputs: tuple[Tree, ...], dtype: str) -> Call:
        # `f` is part of the tree, since a model may be a callable tree of its own parameters.
        with_paths, structure = jax.tree.flatten_with_path((self.f, inputs))
        variables, others, settings = {}, {}, {}  # Each by its index among the leaves.
        labels, unchecked = [], []
        for index, (path, leaf) in enumerate(with_paths):
            label = self._label(path)
            is_static = label.argument in getattr(self.f, "nondiff_argnums", ())
            if is_static or not isinstance(leaf, jax.Array | np.ndarray):
                settings[index] = leaf
                if is_float(leaf):
                    unchecked.append(label.text)
            elif _has_slopes(leaf):
                variables[index] = leaf
                labels.append(label)
            else:
                others[index] = leaf
        is_complex = {index: jnp.iscomplexobj(leaf) for index, leaf in variables.items()}

        def function(moved: Arrays, arrays: Arrays) -> Arrays:
            new = settings | dict(zip(others, arrays, strict=True))
            for index, x in zip(variables, moved, strict=True):
                new[index] = jax.lax.complex(x[..., 0], x[..., 1]) if is_complex[index] else x
            f, arguments = jax.tree.unflatten(structure, [new[index] for index in sorted(new)])
            with rewinding(global_sources()):
                outputs = f(*arguments)
            return [_as_real(y) for y in jax.tree.leaves(outputs) if _has_slopes(y)]

        # The cached function keeps the settings alive, so no other object gets one of their ids.
        setting_ids = tuple((index, id(leaf)) for index, leaf in settings.items())
        key = (structure, setting_ids, tuple(is_complex.items()), dtype)
        passes = self._passes.setdefault(key, Passes(function))
        values = [_as_array(_as_real(leaf)) for leaf in variables.values()]
        return JaxCall(passes, list(others.values()), labels, values, unchecked)

    def _label(self, path: Path) -> Label:
        """The path starts with 0 for a part of `f`, and with 1 for a part of the inputs."""
        if path[0].idx == 0:
            name = brief_name(jax.tree_util.keystr(path[1:]).removeprefix("."))
            return Label(name, name)
        (argument,) = labels_at(self.declared, [(path[1].idx,)])
        return argument._replace(text=brief_name(argument.text + jax.tree_util.keystr(path[2:])))


class Passes:
    """The forward and backward passes of a function. They are compiled, if JAX can trace them."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.forward = _compiled_if_possible(function)
        self.backward = _compiled_if_possible(self.outputs_and_gradients)
        self.derivatives: dict[int, Passes] = {}  # By the number of variables.
        self.narrow_dtypes: dict[Hashable, set[str]] = {}  # By the shapes of the variables.

    def outputs_and_gradients(
        self, variables: Arrays, others: Arrays, upstreams: Arrays
    ) -> tuple[Arrays, Arrays]:
        outputs, pull_back = jax.vjp(lambda moved: self.function(moved, others), variables)
        upstreams = [g.astype(y.dtype) for g, y in zip(upstreams, outputs, strict=True)]
        (gradients,) = pull_back(upstreams)
        return outputs, gradients

    def derivative(self, count: int) -> Passes:
        """The backward pass as a function of `count` variables, and then the upstream gradients."""

        def function(variables: Arrays, others: Arrays) -> Arrays:
            _, gradients = self.outputs_and_gradients(variables[:count], others, variables[count:])
            return gradients

        return self.derivatives.setdefault(count, Passes(function))


def _compiled_if_possible(function: Callable[..., Tree]) -> Callable[..., Tree]:
    compiled = jax.jit(function)
    can_be_traced = True

    def run(*arguments: Tree) -> Tree:
        nonlocal can_be_traced
        if can_be_traced:
            try:
                return compiled(*arguments)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                can_be_traced = False  # It looks at values, as in `if x > 0`.
        return function(*jax.tree.map(jnp.asarray, arguments))

    return run


class JaxCall(Call):
    def __init__(
        self,
        passes: Passes,
        others: Arrays,
        labels: list[Label],
        values: list[Array],
        unchecked: list[str],
    ) -> None:
        self.passes = passes
        self.others = others  # The arrays that have no slopes, such as indices and random keys.
        self.labels = labels
        self.values = values
        self.unchecked = unchecked

    def outputs(self, values: list[Array]) -> list[Array]:
        return [_as_array(y) for y in self.passes.forward(values, self.others)]

    def gradients(self, values: list[Array], upstreams: list[Array]) -> Gradients:
        _, found = self.passes.backward(values, self.others, upstreams)
        # JAX gives zeros for a gradient that never arrives.
        return [gradient if gradient.any() else None for gradient in map(_as_array, found)]

    def derivative(self, upstreams: list[Array]) -> Call:
        passes = self.passes.derivative(len(self.values))
        labels = self.labels + [Label("upstream", "upstream")] * len(upstreams)
        return JaxCall(passes, self.others, labels, self.values + upstreams, self.unchecked)

    def narrow_dtypes(self) -> set[str]:
        shapes = tuple(value.shape for value in self.values)
        if shapes not in self.passes.narrow_dtypes:
            self.passes.narrow_dtypes[shapes] = self._traced_dtypes() - {"float64", "complex128"}
        return self.passes.narrow_dtypes[shapes]

    def _traced_dtypes(self) -> set[str]:
        outputs = self.passes.forward(self.values, self.others)
        found = {str(x.dtype) for x in [jnp.zeros(()), *outputs]}
        try:
            trace = jax.make_jaxpr(self.passes.outputs_and_gradients)
            return found | _dtypes_cast_to(trace(self.values, self.others, outputs))
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
            return found | {"float32"}  # What cannot be seen may hold a cast.

    def requirements(self, upstreams: list[Array]) -> Iterator[Requirement]:
        def plain_and_differentiated() -> tuple[Gradients, Gradients]:
            outputs, _ = self.passes.backward(self.values, self.others, upstreams)
            return self.outputs(self.values), [_as_array(y) for y in outputs]

        yield Requirement(
            "its forward function, or its JVP, returns another value than the function itself.",
            plain_and_differentiated,
        )


def _dtypes_cast_to(jaxpr: jax.extend.core.Jaxpr) -> set[str]:
    """The float dtypes that a traced program computes from floats of another dtype."""
    found = set()
    for equation in jaxpr.eqns:
        inner = [part for part in jax.tree.leaves(equation.params) if hasattr(part, "eqns")]
        for part in inner:
            found |= _dtypes_cast_to(part)
        # A weak type is that of a Python number, which is a constant.
        sources = [x.aval for x in equation.invars if _has_slopes(x.aval) and not x.aval.weak_type]
        if not inner and any(source.dtype in (jnp.float64, jnp.complex128) for source in sources):
            found |= {str(y.aval.dtype) for y in equation.outvars if _has_slopes(y.aval)}
    return found


def _as_arrays(inputs: tuple[Tree, ...]) -> tuple[Tree, ...]:
    """Beside arrays, numbers and lists are settings. Without any, they are the inputs."""
    if any(isinstance(x, jax.Array | np.ndarray) for x in jax.tree.leaves(inputs)):
        return inputs
    inputs = number_lists_as_arrays(inputs)
    return tuple(map_leaves(lambda x: np.array(x) if isinstance(x, float) else x, inputs))


def _has_slopes(x: object) -> bool:
    return hasattr(x, "dtype") and bool(jnp.issubdtype(x.dtype, jnp.inexact))


def _as_real(x: jax.Array) -> jax.Array:
    return jnp.stack([x.real, x.imag], -1) if jnp.iscomplexobj(x) else x


def _as_array(x: jax.Array) -> Array:
    return np.array(x, np.float64)
