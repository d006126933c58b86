"""Everything that a function can reach through its closure and globals, and whether it changed.

A tape has Python's values baked in: the rate in a dict, the train/eval flag, the branch taken. It
may be replayed only while they are what they were. Tensors are exempt: a replay reads them anew.
"""

from __future__ import annotations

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
        self._unmentioned: list[tuple[str, str, Callable[[], Any]]] = []
        self._getters: list[Callable[[], Any]] = []
        self._collections: list[Collection[Any]] = []
        self._sizes: list[tuple[Collection[Any], int]] = []
        self._tensors: list[Tensor] = []
        self._arrays: list[tuple[Any, bytes]] = []

        pending = deque([("f", f), *((f"argument {i}", x) for i, x in enumerate(arguments))])
        while pending:
            while pending:
                pending += self._visit(*pending.popleft())
            pending += self._newly_mentioned()
        self._flags = [tensor.requires_grad for tensor in self._tensors]
        self._items = self._look()
        self.iterators *= "next" in self._names
        self.key = tuple(self.found.items())

    def unchanged(self) -> bool:
        """Quick enough for every call. A false alarm only leads to a new snapshot."""
        return (
            all(map(operator.is_, self._look(), self._items))
            and [tensor.requires_grad for tensor in self._tensors] == self._flags
            and not [1 for attributes, size in self._sizes if len(attributes) != size]
            and (not self._arrays or all(_bytes_of(a) == before for a, before in self._arrays))
        )

    def _look(self) -> list[Any]:
        items = list(map(operator.call, self._getters))
        for collection in self._collections:
            items += collection
            items.append(collection)  # marks its end, so that a change of length shows
        return items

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
            self._tensors.append(x)
        elif hasattr(type(x), "__array__") and not isinstance(x, type):
            self._arrays.append((x, _bytes_of(x)))
            self.found[f"{path}[...]"] = self._arrays[-1][1]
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
                self._attributes(path, vars(owner), everything=False)
        elif type(x) in _LINKS:
            yield from ((f"{path}.{link}", getattr(x, link)) for link in _LINKS[type(x)])
        else:
            yield from self._object(path, x)

    def _function(self, f: types.FunctionType) -> Iterator[tuple[str, Any]]:
        if hasattr(f, "recordings"):  # inside a recording, a jitted function is the plain one
            yield f.__name__, f.__dict__["__wrapped__"]
            return
        for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
            yield from self._watch(name, functools.partial(_contents, cell))
        yield f"the defaults of {f.__name__}", f.__defaults__
        yield f"the keyword defaults of {f.__name__}", f.__kwdefaults__
        if self._is_users(f.__globals__.get("__name__")):
            self._attributes(f.__name__, vars(f), everything=False)
            for name in sorted(names := set(_names_in(f.__code__))):
                if name in f.__globals__:
                    yield from self._watch(name, functools.partial(f.__globals__.get, name))
                elif name in sys.modules:  # perhaps imported inside the function
                    yield name, sys.modules[name]
            self._names |= names
            if "globals" in names:
                self._attributes("globals()", f.__globals__, everything=True)

    def _object(self, path: str, x: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(x, dict | types.MappingProxyType):
            self._collections += [x, x.values()]
            yield from ((f"{path}[{key!r}]", value) for key, value in x.items())
        elif isinstance(x, _COLLECTIONS):
            self._collections += [] if isinstance(x, tuple) else [x]
            yield from ((f"{path}[{i}]", item) for i, item in enumerate(x))
        yield from [(type(x).__name__, type(x))] * self._is_users(type(x))
        if isinstance(getattr(x, "__dict__", None), dict):
            self._homes |= {f"{path}.{name}": (vars(x), name) for name in vars(x)}
            if all(map(self._is_users, type(x).__mro__[:-1])):
                self._attributes(path, vars(x), everything=False)
            else:  # a library's code, which is not read here, may use any attribute
                self._collections += [vars(x).values()]
                yield from ((f"{path}.{name}", value) for name, value in vars(x).items())
        for owner in type(x).__mro__[:-1]:
            for name in vars(owner).keys() & set(vars(owner).get("__slots__", ())):
                yield from self._watch(f"{path}.{name}", functools.partial(getattr, x, name, None))

    def _attributes(self, path: str, attributes: Any, *, everything: bool) -> None:
        """Hold them back until some code mentions them: `self.epoch` may change unread."""
        self._sizes.append((attributes, len(attributes)))  # a new one may be one that is mentioned
        for name, value in attributes.items():
            special = name.startswith("__")
            if not special or (isinstance(value, types.FunctionType) and name != "__init__"):
                getter = functools.partial(attributes.get, name)
                self._unmentioned.append(
                    ("forward" if everything or special else name, f"{path}.{name}", getter)
                )

    def _newly_mentioned(self) -> Iterator[tuple[str, Any]]:
        waiting, self._unmentioned = self._unmentioned, []
        for name, path, getter in waiting:
            if name in self._names or self._names & _READS_ANY_ATTRIBUTE:
                yield from self._watch(path, getter)
            else:
                self._unmentioned.append((name, path, getter))

    def _watch(self, path: str, getter: Callable[[], Any]) -> Iterator[tuple[str, Any]]:
        value = getter()
        # Nobody rebinds `np` or `tg.tanh` between calls, and every check costs time.
        if not isinstance(value, types.ModuleType) or self._is_users(value):
            self._getters.append(getter)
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


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # a variable that is not assigned yet
        return None


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
