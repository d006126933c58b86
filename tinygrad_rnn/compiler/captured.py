"""Everything that a function can reach through its closure and globals, and whether it changed.

Python's values are written into a tape: the rate in a dict, the train/eval flag, the branch taken.
It may be replayed only while they are what they were. Tensors are exempt: a replay reads them.
"""

from __future__ import annotations

import contextlib
import functools
import io
import operator
import os
import pickle
import sys
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from tinygrad_rnn.code_names import names_in
from tinygrad_rnn.compiler.undo import Undo
from tinygrad_rnn.engine.details.data_view import DataView
from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.engine.tensor import Tensor

Place = tuple[Mapping[str, Any], str]  # A variable: a namespace, and a name in it.
Assignment = tuple[dict[str, Any], str, Any]

PLAIN = (int, float, complex, str, bytes, type(None), np.generic, range)  # Known by their text.
PLAIN_ARRAYS = (np.ndarray, np.memmap, DataView)  # Another subclass may compute in its own way.
# Names with which code can tell an array from its stand-in, as `x is np.True_` does.
TYPE_TESTS = {"isinstance", "type", "hasattr", "getattr", "True_", "False_"}
_ADVANCES_AN_ITERATOR = {"next", "__next__", "islice", "send"}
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
_USES_ANY_ATTRIBUTE = {
    "getattr",
    "setattr",
    "vars",
    "__dict__",
    "globals",
    "eval",
    "attrgetter",
    "asdict",
    "astuple",
}
_FEW = 64  # Up to this many items are checked one by one, which is quicker than a loop.
_TEST = """
def unchanged():
    try:
        if {}:
            return True
    except KeyError:
        pass
    return False
"""
_INSTALLED = tuple({sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")})


class CapturedState:
    """A snapshot. `found` is equal for two snapshots from which the function must act alike."""

    def __init__(self, f: Any, arguments: Collection[Any], external: Mapping[str, Place]) -> None:
        self.found: dict[str, Any] = {}  # By path: plain values as text, all else by identity.
        self.names = {"forward"}  # The globals and attributes that the user's code mentions.
        self.tensors: list[Tensor] = []
        self.generators: list[Any] = []
        self.undo = Undo()
        self.all_iterators: list[str] = []
        self._attribute_places: dict[str, tuple[dict[str, Any], str]] = {}
        self._package = (getattr(f, "__module__", None) or "").partition(".")[0]
        self._seen: dict[int, Any] = {}
        self._unmentioned: list[tuple[str, Any, str]] = []  # A path, attributes, and one's name.
        self._conditions: list[tuple[str, tuple[Any, ...]]] = []  # Python, with {} for each object.

        self._visit_all([("f", f), *((f"fixed argument {i}", x) for i, x in enumerate(arguments))])
        self.watch_external(external)

    def watch_external(self, places: Mapping[str, Place]) -> None:
        """Add the environment variables and the libraries' globals that the function reads."""
        vars(self).pop("unchanged", None)  # If it has been built, it lacks these conditions.
        for path, (namespace, name) in places.items():
            value = namespace.get(name)
            if path in self.found:
                continue
            if namespace is os.environ:  # Each lookup gives a new string.
                self.found[path] = value
                self._require("{}.get({}) == {}", namespace, name, value)
            elif name in namespace:
                self._visit_all(self._watch_entry(path, namespace, name))

    def _visit_all(self, roots: Iterable[tuple[str, Any]]) -> None:
        pending = deque(roots)
        while pending:
            pending.extend(self._visit(*pending.popleft()))
            if not pending:
                pending.extend(self._newly_mentioned())

    @property
    def iterators(self) -> list[str]:
        """The paths of the iterators that the function may advance."""
        return self.all_iterators if self.names & _ADVANCES_AN_ITERATOR else []

    @functools.cached_property
    def unchanged(self) -> Callable[[], bool]:
        """All the conditions as one expression, quick enough to test on every call."""
        objects: dict[str, Any] = {}
        tests = ["True"]
        for condition, values in self._conditions:
            names = [f"_{len(objects) + i}" for i in range(len(values))]
            objects.update(zip(names, values, strict=True))
            tests.append(condition.format(*names))
        exec(_TEST.format(" and ".join(tests)), objects)
        return objects["unchanged"]  # type: ignore[no-any-return]

    def _require(self, condition: str, *values: Any) -> None:
        self._conditions.append((condition, values))

    def _require_contents(self, x: Any) -> None:
        self._require("len({}) == {}", x, len(x))
        self.undo.note_contents(x)
        if isinstance(x, dict) and len(x) <= _FEW:
            for key, value in x.items():
                self._require(_lookup_in(x) + " is {}", x, key, value)
        elif isinstance(x, list) and len(x) <= _FEW:
            for i, item in enumerate(x):
                self._require(f"{{}}[{i}] is {{}}", x, item)
        else:
            self._require("all(map({}, {}, {}))", operator.is_, x, list(x))
            if hasattr(x, "values"):
                self._require("all(map({}, {}, {}))", operator.is_, x.values(), list(x.values()))

    def difference(self, other: CapturedState) -> str:
        """The path of something that differs, such as `config['rate']`."""
        paths = self.found | other.found
        return next((p for p in paths if self.found.get(p) != other.found.get(p)), "an argument")

    def first_new_since(self, before: CapturedState) -> str | None:
        """The path of something that has been set since that snapshot, if there is any."""
        return next((p for p, value in self.found.items() if before.found.get(p) != value), None)

    def assignments_since(self, before: CapturedState) -> list[Assignment] | None:
        """What was done in between, if it was only setting attributes, as `model.eval()` does."""
        changed = [p for p in before.found | self.found if before.found.get(p) != self.found.get(p)]
        assignments = []
        for path in changed:
            if path not in self._attribute_places:
                return None
            attributes, name = self._attribute_places[path]
            if not isinstance(attributes[name], PLAIN):
                return None
            assignments.append((attributes, name, attributes[name]))
        return assignments

    def _visit(self, path: str, x: Any) -> Iterator[tuple[str, Any]]:
        """Note `x`, and yield what it holds."""
        while path in self.found:
            path += "'"
        if isinstance(x, PLAIN):
            self.found[path] = repr(x)
            return
        self.found[path] = id(x)
        if id(x) in self._seen:
            return
        self._seen[id(x)] = x  # Holding it also keeps its id from being used again.

        if isinstance(x, Tensor):
            self.tensors.append(x)
            self.found[f"{path}.requires_grad"] = x.requires_grad
            self._require("{}.requires_grad" if x.requires_grad else "not {}.requires_grad", x)
        elif hasattr(type(x), "__array__") and not isinstance(x, type):
            self.found[f"{path}[...]"] = contents = _bytes_of(x)
            self._require("{}({}) == {}", _bytes_of, x, contents)
        elif type(x).__name__ in ("Generator", "RandomState", "Random"):
            self.generators.append(x)
        elif isinstance(x, Iterator) and not isinstance(x, io.IOBase):
            self.all_iterators.append(path)
        elif isinstance(x, types.FunctionType):
            yield from self._function(x)
        elif isinstance(x, Primitive):
            if self._is_users(x):
                yield x.name, x.forward
                yield f"{x.name}.rules", x.rules
        elif isinstance(x, types.ModuleType):
            if self._is_users(x) or not never_changes(x.__name__):
                self._attributes(path, vars(x))
        elif isinstance(x, type):
            for owner in filter(self._is_users, x.__mro__):
                self._attributes(path, vars(owner))
        elif type(x).__module__ == "tinygrad_rnn.compiler.api":  # It is a jitted function.
            yield path, x.__wrapped__
        elif type(x) in _LINKS:
            yield from ((f"{path}.{link}", getattr(x, link)) for link in _LINKS[type(x)])
        else:
            yield from self._object(path, x)

    def _function(self, f: types.FunctionType) -> Iterator[tuple[str, Any]]:
        for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The variable may not be assigned yet.
                self.undo.note_cell(cell)
                yield from self._watch(name, cell.cell_contents, "{}.cell_contents", cell)
        yield f"the defaults of {f.__name__}", f.__defaults__
        yield f"the keyword defaults of {f.__name__}", f.__kwdefaults__
        if self._is_users(f.__globals__.get("__name__")):
            self._attributes(f.__name__, vars(f))
            # A notebook that reloads a module puts new code into the old functions.
            yield from self._watch(f"the code of {f.__name__}", f.__code__, "{}.__code__", f)
            for name in sorted(names := set(names_in(f.__code__))):
                if name in f.__globals__:
                    yield from self._watch_entry(name, f.__globals__, name)
                elif name in sys.modules:  # It may be imported inside the function.
                    yield name, sys.modules[name]
            self.names |= names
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
        if self._is_users(type(x)):
            yield type(x).__name__, type(x)
        if isinstance(getattr(x, "__dict__", None), dict):
            self._attribute_places |= {f"{path}.{name}": (vars(x), name) for name in vars(x)}
            if all(map(self._is_users, type(x).__mro__[:-1])):
                self._attributes(path, vars(x))
            else:  # A library's code, which is not read here, may use any attribute.
                self._require_contents(vars(x))
                yield from ((f"{path}.{name}", value) for name, value in vars(x).items())
        for owner in type(x).__mro__[:-1]:
            for name in vars(owner).keys() & set(vars(owner).get("__slots__", ())):
                value = getattr(x, name, None)
                yield from self._watch(f"{path}.{name}", value, "getattr({}, {}, None)", x, name)

    def _attributes(self, path: str, attributes: Any) -> None:
        """Hold them back until some code mentions them: `self.epoch` may change unread."""
        self._require("len({}) == {}", attributes, len(attributes))  # A new one may be mentioned.
        self.undo.note_keys(attributes)
        for name, value in attributes.items():
            is_operator = isinstance(value, types.FunctionType) and name != "__init__"
            if not name.startswith("__") or is_operator:
                self._unmentioned.append((f"{path}.{name}", attributes, name))

    def _newly_mentioned(self) -> Iterator[tuple[str, Any]]:
        waiting, self._unmentioned = self._unmentioned, []
        for path, attributes, name in waiting:
            may_be_read = name in self.names or name.startswith("__")
            is_library = is_installed(str(attributes.get("__name__")))
            if may_be_read or (self.names & _USES_ANY_ATTRIBUTE and not is_library):
                yield from self._watch_entry(path, attributes, name)
            else:
                self._unmentioned.append((path, attributes, name))

    def _watch_entry(self, path: str, mapping: Any, name: str) -> Iterator[tuple[str, Any]]:
        self.undo.note_entry(mapping, name)
        return self._watch(path, mapping[name], _lookup_in(mapping), mapping, name)

    def _watch(self, path: str, value: Any, lookup: str, *place: Any) -> Iterator[tuple[str, Any]]:
        """`lookup` must keep finding `value`."""
        self._require(f"{lookup} is {{}}", *place, value)
        yield path, value
        if isinstance(value, type) and path != "__class__":  # The code may build an instance.
            yield f"{path}.__init__", getattr(value, "__init__", None)

    def _is_users(self, x: Any) -> bool:
        """Whether a module, its name, or something defined in it is the user's and no library's."""
        if isinstance(x, types.ModuleType):
            module = x.__name__
        elif isinstance(x, str):
            module = x
        else:
            module = getattr(x, "__module__", None) or ""
        package = module.partition(".")[0]
        if package == "tinygrad_rnn" or package in sys.builtin_module_names:
            return False
        return package == self._package or not is_installed(module)


def is_installed(module: str) -> bool:
    """Whether the module of this name belongs to Python or to an installed library."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    in_library_folder = file.startswith(_INSTALLED) or "-packages" + os.sep in file
    return in_library_folder or module.partition(".")[0] == "tinygrad_rnn"


def never_changes(module: str) -> bool:
    """Whether the globals of this module are constants, as far as any result is concerned."""
    package = module.partition(".")[0]
    return package in ("numpy", "tinygrad_rnn") or package in sys.stdlib_module_names


def is_data(x: Any) -> bool:
    return not callable(x) and not isinstance(x, types.ModuleType)


def _lookup_in(mapping: Any) -> str:
    """Indexing is quicker than `get`, but would add the key to a `defaultdict`."""
    return "{}.get({}, ...)" if hasattr(mapping, "__missing__") else "{}[{}]"


def _bytes_of(x: Any) -> bytes:
    """The contents of an array, or of something like one, such as a table."""
    return x.tobytes() if isinstance(x, np.ndarray) else pickle.dumps(x)
