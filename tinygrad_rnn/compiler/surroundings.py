"""Everything that a function can reach through its closure and globals, and whether it changed.

A tape has Python's values baked in: the rate in a dict, the train/eval flag, the branch taken. It
may be replayed only while they are what they were. Tensors are exempt: a replay reads them anew.
"""

from __future__ import annotations

import contextlib
import functools
import io
import operator
import pickle
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.engine.tensor import Tensor

Assignment = tuple[dict[str, Any], str, Any]

_PLAIN = (int, float, complex, str, bytes, type(None), np.generic, range)
_COLLECTIONS = (list, tuple, set, frozenset, deque, bytearray)
_LINKS: dict[Any, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_READS_ANY_ATTRIBUTE = {
    "getattr",
    "vars",
    "__dict__",
    "globals",
    "eval",
    "attrgetter",
    "asdict",
    "astuple",
}
_FEW = 64  # up to this many items are checked one by one, which is quicker than a loop
_INSTALLED = tuple({sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")})


class Surroundings:
    """A snapshot. `key` is equal for two snapshots from which the function must act alike."""

    def __init__(self, f: Any, arguments: Collection[Any]) -> None:
        self.found: dict[str, Any] = {}  # by path: plain values as text, all else by identity
        self.generators: list[Any] = []
        self.iterators: list[str] = []
        self._homes: dict[str, tuple[dict[str, Any], str]] = {}  # where each attribute is kept
        self._package = (getattr(f, "__module__", None) or "").partition(".")[0]
        self._seen: dict[int, Any] = {}
        self._names = {"forward"}  # the attributes that the user's code mentions
        self._unmentioned: list[tuple[str, Any, str]] = []  # path, attributes, name
        self._conditions: list[tuple[str, tuple[Any, ...]]] = []  # Python, with {} for each object

        pending = deque([("f", f), *((f"argument {i}", x) for i, x in enumerate(arguments))])
        while pending:
            while pending:
                pending += self._visit(*pending.popleft())
            pending += self._newly_mentioned()
        self.iterators *= "next" in self._names
        self.key = tuple(self.found.items())

    @functools.cached_property
    def unchanged(self) -> Callable[[], bool]:
        """All the conditions as one expression, quick enough to test on every call."""
        objects: dict[str, Any] = {}
        tests = ["True"]
        for condition, values in self._conditions:
            names = [f"_{len(objects) + i}" for i in range(len(values))]
            objects.update(zip(names, values, strict=True))
            tests.append(condition.format(*names))
        return eval(f"lambda: {' and '.join(tests)}", objects)  # type: ignore[no-any-return]

    def _require(self, condition: str, *values: Any) -> None:
        self._conditions.append((condition, values))

    def _require_contents(self, x: Any) -> None:
        self._require("len({}) == {}", x, len(x))
        if isinstance(x, dict) and len(x) <= _FEW:
            for key, value in x.items():
                self._require("{}.get({}, ...) is {}", x, key, value)
        elif isinstance(x, list) and len(x) <= _FEW:
            for i, item in enumerate(x):
                self._require(f"{{}}[{i}] is {{}}", x, item)
        else:
            for part in [x, x.values()] if hasattr(x, "values") else [x]:
                self._require("all(map({}, {}, {}))", operator.is_, part, list(part))

    def difference(self, other: Surroundings) -> str:
        """The path of something that differs, such as `config['rate']`."""
        paths = self.found | other.found
        return next((p for p in paths if self.found.get(p) != other.found.get(p)), "an argument")

    def assignments_since(self, before: Surroundings) -> list[Assignment] | None:
        """What was done in between, if it was only setting attributes, as `model.eval()` does."""
        changed = [p for p in before.found | self.found if before.found.get(p) != self.found.get(p)]
        homes = [self._homes[path] for path in changed if path in self._homes]
        assignments = [(home, name, home[name]) for home, name in homes]
        plain = len(homes) == len(changed) and all(isinstance(x, _PLAIN) for *_, x in assignments)
        return assignments if plain else None

    def _visit(self, path: str, x: Any) -> Iterator[tuple[str, Any]]:
        """Note `x`, and yield what it holds."""
        while path in self.found:
            path += "'"
        if isinstance(x, _PLAIN):
            self.found[path] = repr(x)
            return
        self.found[path] = id(x)
        if id(x) in self._seen:
            return
        self._seen[id(x)] = x  # which also keeps the id from being used again

        if isinstance(x, Tensor):
            self.found[f"{path}.requires_grad"] = x.requires_grad
            self._require("{}.requires_grad is {}", x, x.requires_grad)
        elif hasattr(type(x), "__array__") and not isinstance(x, type):
            self.found[f"{path}[...]"] = contents = _bytes_of(x)
            self._require("{}({}) == {}", _bytes_of, x, contents)
        elif type(x).__name__ in ("Generator", "RandomState", "Random"):
            self.generators.append(x)
        elif isinstance(x, Iterator) and not isinstance(x, io.IOBase):
            self.iterators.append(path)
        elif isinstance(x, types.FunctionType):
            yield from self._function(x)
        elif isinstance(x, Primitive):
            yield from [(x.name, x.forward), (f"{x.name}.rules", x.rules)] * self._is_users(x)
        elif isinstance(x, types.ModuleType | type):
            for owner in filter(self._is_users, getattr(x, "__mro__", [x])):
                self._attributes(path, vars(owner))
        elif type(x) in _LINKS:
            yield from ((f"{path}.{link}", getattr(x, link)) for link in _LINKS[type(x)])
        else:
            yield from self._object(path, x)

    def _function(self, f: types.FunctionType) -> Iterator[tuple[str, Any]]:
        if hasattr(f, "recordings"):  # inside a recording, a jitted function is the plain one
            yield f.__name__, f.__dict__["__wrapped__"]
            return
        for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # a variable that is not assigned yet
                yield from self._watch(name, cell.cell_contents, "{}.cell_contents", cell)
        yield f"the defaults of {f.__name__}", f.__defaults__
        yield f"the keyword defaults of {f.__name__}", f.__kwdefaults__
        if self._is_users(f.__globals__.get("__name__")):
            self._attributes(f.__name__, vars(f))
            for name in sorted(names := set(_names_in(f.__code__))):
                if name in f.__globals__:
                    yield from self._watch_entry(name, f.__globals__, name)
                elif name in sys.modules:  # perhaps imported inside the function
                    yield name, sys.modules[name]
            self._names |= names
            if "globals" in names:
                self._attributes("globals()", f.__globals__)

    def _object(self, path: str, x: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(x, dict | types.MappingProxyType):
            self._require_contents(x)
            yield from ((f"{path}[{key!r}]", value) for key, value in x.items())
        elif isinstance(x, _COLLECTIONS):
            if not isinstance(x, tuple):
                self._require_contents(x)
            yield from ((f"{path}[{i}]", item) for i, item in enumerate(x))
        yield from [(type(x).__name__, type(x))] * self._is_users(type(x))
        if isinstance(getattr(x, "__dict__", None), dict):
            self._homes |= {f"{path}.{name}": (vars(x), name) for name in vars(x)}
            if all(map(self._is_users, type(x).__mro__[:-1])):
                self._attributes(path, vars(x))
            else:  # a library's code, which is not read here, may use any attribute
                self._require_contents(vars(x))
                yield from ((f"{path}.{name}", value) for name, value in vars(x).items())
        for owner in type(x).__mro__[:-1]:
            for name in vars(owner).keys() & set(vars(owner).get("__slots__", ())):
                value = getattr(x, name, None)
                yield from self._watch(f"{path}.{name}", value, "getattr({}, {}, None)", x, name)

    def _attributes(self, path: str, attributes: Any) -> None:
        """Hold them back until some code mentions them: `self.epoch` may change unread."""
        self._require("len({}) == {}", attributes, len(attributes))  # a new one may be mentioned
        for name, value in attributes.items():
            is_operator = isinstance(value, types.FunctionType) and name != "__init__"
            if not name.startswith("__") or is_operator:
                self._unmentioned.append((f"{path}.{name}", attributes, name))

    def _newly_mentioned(self) -> Iterator[tuple[str, Any]]:
        waiting, self._unmentioned = self._unmentioned, []
        for path, attributes, name in waiting:
            if name in self._names or name.startswith("__") or self._names & _READS_ANY_ATTRIBUTE:
                yield from self._watch_entry(path, attributes, name)
            else:
                self._unmentioned.append((path, attributes, name))

    def _watch_entry(self, path: str, mapping: Any, name: str) -> Iterator[tuple[str, Any]]:
        return self._watch(path, mapping[name], "{}.get({}, ...)", mapping, name)

    def _watch(self, path: str, value: Any, lookup: str, *place: Any) -> Iterator[tuple[str, Any]]:
        """`lookup` must keep finding `value`."""
        self._require(f"{lookup} is {{}}", *place, value)
        yield path, value
        if isinstance(value, type) and path != "__class__":  # the code may build one
            yield f"{path}.__init__", getattr(value, "__init__", None)

    def _is_users(self, x: Any) -> bool:
        """Whether a module, its name, or something defined in it is the user's and no library's."""
        name = x.__name__ if isinstance(x, types.ModuleType) else x
        name = name if isinstance(name, str) else getattr(x, "__module__", None) or ""
        package = name.partition(".")[0]
        if package == "tinygrad_rnn" or package in sys.builtin_module_names:
            return False
        file = getattr(sys.modules.get(name), "__file__", None) or ""
        return package == self._package or not file.startswith(_INSTALLED)


def _bytes_of(x: Any) -> bytes:
    """The contents of an array, or of something like one, such as a table."""
    return x.tobytes() if isinstance(x, np.ndarray) else pickle.dumps(x)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
