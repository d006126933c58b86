"""Which framework a function is written in. Finding that out imports none of them."""

import inspect
import sys
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from typing import Any

from tinygrad_rnn.code_names import names_in
from tinygrad_rnn.engine.trees import Tree, leaves
from tinygrad_rnn.testing.frameworks.interface import Adapter

OWN = "tinygrad_rnn"
FRAMEWORKS = {"torch": "torch", "jax": "jax", "jaxlib": "jax", OWN: OWN}  # By package.


def adapter_for(f: Callable[..., Any], framework: str, by_hand: bool) -> Adapter | None:
    """The adapter for PyTorch or JAX. This package's own engine needs none."""
    if framework == OWN:
        return None
    if framework not in ("torch", "jax"):
        raise ValueError(f'the framework is "torch", "jax" or "{OWN}", not {framework!r}')
    if by_hand:
        raise ValueError(
            f"gradient= is for a backward pass on NumPy arrays, but {framework} computes the "
            "gradients itself. Leave it out, or pass NumPy arrays."
        )
    try:
        import_module(framework)
    except ImportError as error:
        raise ImportError(
            f"this check needs {framework}. Install it with: pip install {framework}"
        ) from error
    adapter: Adapter = import_module(f"{__package__}.{framework}_adapter").adapt(f)
    return adapter


def imported_frameworks() -> list[str]:
    return [name for name in ("torch", "jax") if sys.modules.get(name)]


def framework_of_call(f: object, inputs: tuple[Tree, ...], by_hand: bool) -> str:
    """The framework of the inputs or, if they are plain numbers, of the object `f` itself."""
    if not imported_frameworks():
        return OWN
    arrays = leaves(inputs)
    if "jax" in imported_frameworks():  # JAX has containers of its own.
        arrays = leaves([sys.modules["jax"].tree.leaves(x) for x in arrays])
    found = _frameworks_of(x for x in arrays if hasattr(x, "shape"))
    if by_hand or OWN in _frameworks_of([f]):  # These can read JAX's arrays as NumPy's.
        return "torch" if "torch" in found else OWN
    if len(found) > 1:
        raise TypeError(f"the inputs mix {' and '.join(sorted(found))}. Use arrays of one of them.")
    return (found or _frameworks_of([f]) or {OWN}).pop()


def framework_of_source(f: object) -> str:
    """The framework of the object, or else of the names that its code uses, or else of its file."""
    while isinstance(f, partial):
        f = f.func
    found = _frameworks_of([f])
    if not found and inspect.isfunction(f):
        found = _frameworks_of(_used_by(f, set())) or _frameworks_of(f.__globals__.values())
    if not found or OWN in found:
        return OWN
    if len(found) > 1:
        raise ValueError(
            "cannot tell whether this is PyTorch or JAX code. Give --framework torch or "
            "--framework jax."
        )
    return found.pop()


def _frameworks_of(objects: Iterable[object]) -> set[str]:
    packages = [name.partition(".")[0] for x in objects for name in _modules_behind(x)]
    return {FRAMEWORKS[package] for package in packages if package in FRAMEWORKS}


def _modules_behind(x: object) -> list[str]:
    """The names of the Python modules that define `x`, its class and the bases of that class."""
    if inspect.ismodule(x):
        return [x.__name__]
    if isinstance(x, partial):
        return _modules_behind(x.func)
    if inspect.ismethod(x):
        return _modules_behind(x.__self__)
    if inspect.isroutine(x) and type(x).__module__ == "builtins":
        return [getattr(x, "__module__", None) or ""]
    kind = x if isinstance(x, type) else type(x)
    return [base.__module__ for base in kind.__mro__]


def _used_by(function: Any, visited: set[object]) -> list[object]:
    """The objects that a function names, also through other functions of its file."""
    visited.add(function)
    names = set(names_in(function.__code__))
    used = [value for name, value in function.__globals__.items() if name in names]
    used += inspect.getclosurevars(function).nonlocals.values()
    for x in list(used):
        if inspect.isfunction(x) and x.__globals__ is function.__globals__ and x not in visited:
            used += _used_by(x, visited)
    return used
