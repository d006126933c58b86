"""One call of a user's function: which of its arguments vary between replays, and which are fixed.

A tape reads the varying ones anew each time. The fixed ones are written into it.
"""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np
from numpy import ndarray  # Looking it up in `np` would slow every replay down.

from tinygrad_rnn.compiler.captured import PLAIN, PLAIN_ARRAYS
from tinygrad_rnn.compiler.recording import outcome, record
from tinygrad_rnn.compiler.style import Style
from tinygrad_rnn.compiler.tape import Tape
from tinygrad_rnn.engine.details.arrays import DTYPE_CODES
from tinygrad_rnn.engine.graph import Value
from tinygrad_rnn.engine.tensor import Parameter, Tensor
from tinygrad_rnn.engine.trees import Tree, map_branches, map_leaves, number_lists_as_arrays

Kinds = tuple[type, ...]
ARRAYS: Kinds = (np.ndarray, Tensor)
# A Python int is not among these, because it so often counts, picks or names something.
NUMBERS: Kinds = (float, np.number, list)

# In a call's tree, these take the place of the arguments.
VARYING, FIXED = ..., None


class Call:
    def __init__(
        self,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
        kinds: Kinds,
        fixed_positions: Collection[int] = (),
    ) -> None:
        """Arguments of these `kinds` vary, except for Tensors at the `fixed_positions`."""
        self.args, self.keywords = args, keywords
        self.kinds, self.fixed_positions = kinds, fixed_positions
        self.values: list[Value] = []  # The varying arguments.
        self.positions: list[int] = []  # Where each of those stands among the call's Tensors.
        self.fixed: list[Any] = []
        self.names: list[str] = []  # Names for the varying arguments, if they are to have any.
        self._tensors = 0
        self._structure: list[Hashable] = []
        self.tree = self._sort((args, keywords))

        # Calls with equal keys can share a tape.
        self.key: tuple[Any, ...] = tuple(map(_kind_of, self.values))
        if self.key != quick_key(args, keywords):
            self.key += (*self._structure, *map(_identity_of, self.fixed), *self._first_uses())

    def _sort(self, x: Any) -> Tree:
        if self._varies(x):
            self._structure.append(VARYING)
            self.values.append(x)
            self.positions.append(self._tensors - 1)
            return VARYING
        if isinstance(x, tuple | list | dict):
            self._structure.append((type(x), len(x)))
            if isinstance(x, dict):
                self._structure.extend(map(_identity_of, x))
            return map_branches(self._sort, x)
        self._structure.append(FIXED)
        self.fixed.append(x)
        return FIXED

    def _varies(self, x: Any) -> bool:
        if isinstance(x, Tensor):
            self._tensors += 1
            return not isinstance(x, Parameter) and self._tensors - 1 not in self.fixed_positions
        if not isinstance(x, self.kinds) or isinstance(x, bool):
            return False
        if isinstance(x, np.ndarray):
            return type(x) in PLAIN_ARRAYS
        array = number_lists_as_arrays(x) if isinstance(x, list) else np.asarray(x)
        return isinstance(array, np.ndarray) and array.size > 0 and array.dtype.char in DTYPE_CODES

    def _first_uses(self) -> list[int]:
        """For each varying argument, the index at which the same array or Tensor first comes."""
        first: dict[int, int] = {}
        return [
            first.setdefault(id(x), i) if isinstance(x, ARRAYS) else i
            for i, x in enumerate(self.values)
        ]

    def varying_only(self, kinds: Kinds) -> Call:
        return Call(self.args, self.keywords, kinds, self.fixed_positions)

    def number_indices(self) -> list[int]:
        """Which of the varying arguments are numbers or lists of numbers."""
        return [i for i, x in enumerate(self.values) if not isinstance(x, ARRAYS)]

    def has_numbers(self) -> bool:
        return bool(self.number_indices())

    def outline(self) -> Hashable:
        """The key without the shapes of the varying arguments."""
        count = len(self.values)
        return tuple([kind[1:] for kind in self.key[:count]]), self.key[count:]

    def record(self, f: Callable[..., Any], style: Style) -> Tape:
        return record(self._on_stand_ins(f), self.values, style)

    def outcome(self, f: Callable[..., Any], style: Style) -> list[Value]:
        return outcome(self._on_stand_ins(f), self.values, style)

    def _on_stand_ins(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f` as a function of the varying arguments alone."""

        def run(*stand_ins: Tensor) -> Any:
            for tensor, name in zip(stand_ins, self.names, strict=False):
                tensor.name = name
            if not self.names:  # The arguments of a printed program are only examples.
                stand_ins = tuple(stand_ins[i] for i in self._first_uses())
            varying, fixed = iter(stand_ins), iter(self.fixed)
            given = map_leaves(lambda x: next(varying if x is VARYING else fixed), self.tree)
            containers = [(x, copy.copy(x)) for x in _lists_and_dicts_in(given)]
            returned = f(*given[0], **given[1])
            if not all(_same_contents(now, before) for now, before in containers):
                raise TypeError(
                    "under tg.jit a function cannot change a list or a dict that it is given. "
                    "Build a new one and return it."
                )
            return returned

        return run


def quick_key(args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Hashable, ...] | None:
    """The key of the usual call, which has only arrays, found without building a `Call`."""
    kinds = {}
    for x in args:
        if type(x) is ndarray:
            kinds[id(x)] = x.shape, x.dtype
    are_distinct_arrays = len(kinds) == len(args)
    return tuple(kinds.values()) if are_distinct_arrays and not keywords else None


def _kind_of(x: Value) -> tuple[Hashable, ...]:
    """What a tape assumes about a varying argument. The shape comes first."""
    if isinstance(x, np.ndarray):
        return x.shape, x.dtype
    if isinstance(x, Tensor):
        return x.shape, x.dtype, x.requires_grad, x.origin
    return *_kind_of(np.asarray(x)), type(x).__name__


def _identity_of(x: Any) -> Hashable:
    """What a tape assumes about a fixed argument or a key. As text, 1 and 1.0 stay apart."""
    if isinstance(x, tuple):
        return tuple(map(_identity_of, x))
    return repr(x) if isinstance(x, PLAIN) else _Identity(x)


class _Identity:
    """Equal only for the same object. It holds the object, so that no other can get its id."""

    def __init__(self, x: object) -> None:
        self.x = x

    def __hash__(self) -> int:
        return id(self.x)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.x is self.x


def _lists_and_dicts_in(tree: Tree) -> list[Any]:
    if not isinstance(tree, tuple | list | dict):
        return []
    branches = tree.values() if isinstance(tree, dict) else tree
    found = [x for branch in branches for x in _lists_and_dicts_in(branch)]
    return found if isinstance(tree, tuple) else [tree, *found]


def _same_contents(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        a, b = [*a, *a.values()], [*b, *b.values()]
    return len(a) == len(b) and all(map(operator.is_, a, b))
