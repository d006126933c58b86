"""The tape: a flat list of ops, each reading earlier ones. It has no loops and no Python state."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.ops.elementwise import add, astype, divide, hadamard, identity
from tinygrad_rnn.engine.ops.shapes import (
    _stack,
    broadcast_to,
    getitem,
    reshape,
    scatter,
    transpose,
)
from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.engine.tensor import Tensor

Field: TypeAlias = Literal["data", "grad"]
Shape: TypeAlias = tuple[int, ...]


@dataclass(eq=False, slots=True)
class Entry:
    """One value on the tape: an op's result, or with no op a constant or an input."""

    op: Primitive | None
    inputs: tuple[Any, ...]  # entries and Python numbers
    options: dict[str, Any]
    shape: Shape
    dtype: np.dtype[Any]
    example: Array | None = None  # its value during the recording
    constant: bool = False
    name: str | None = None
    step: int | None = None
    backward: bool = False  # part of a reverse pass
    position: int = 0  # where it would like to run

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def sources(self) -> list[Entry]:
        return [x for x in self.inputs if type(x) is Entry]

    def beside(self, op: Primitive, inputs: Any, shape: Shape, /, **options: Any) -> Entry:
        """A new entry of the same dtype, at the same point of the tape."""
        made = Entry(op, tuple(inputs), options, shape, self.dtype)
        made.step, made.backward, made.position = self.step, self.backward, self.position
        return made

    def become(self, other: Entry) -> None:
        """Stand for `other` from now on. `tidy` then removes the detour."""
        self.op, self.inputs, self.options = identity, (other,), {}


@dataclass
class Tape:
    entries: list[Entry] = field(default_factory=list)
    arguments: list[Entry] = field(default_factory=list)
    results: list[Entry] = field(default_factory=list)
    result_tree: Any = None  # what the function returned, with `...` in each result's place
    effects: list[Entry] = field(default_factory=list)  # these run even if nothing reads them
    # The function's dealings with Tensors that outlive it. None is a gradient that is not there.
    reads: dict[tuple[Tensor, Field], Entry] = field(default_factory=dict)
    writes: dict[tuple[Tensor, Field], Entry] = field(default_factory=dict)
    found_without_grad: list[Tensor] = field(default_factory=list)
    left_without_grad: list[Tensor] = field(default_factory=list)

    @property
    def outputs(self) -> list[Entry]:
        return [*self.results, *self.writes.values()]

    def users(self) -> dict[Entry, list[Entry | None]]:
        """Who reads each entry. None stands for the caller."""
        users: dict[Entry, list[Entry | None]] = defaultdict(list)
        for entry in self.entries:
            for source in entry.sources:
                users[source].append(entry)
        for output in self.outputs:
            users[output].append(None)
        return users

    def independent_of_arguments(self) -> set[Entry]:
        """The entries that depend only on weights and constants."""
        varying = {*self.arguments, *self.effects}
        varying.update(entry for (_, field), entry in self.reads.items() if field == "grad")
        for entry in self.entries:
            if not varying.isdisjoint(entry.inputs):
                varying.add(entry)
        return set(self.entries) - varying


def is_built_in(op: Primitive) -> bool:
    return op.__module__.startswith(("tinygrad_rnn.engine.ops.", "tinygrad_rnn.engine.losses"))


def tidy(tape: Tape) -> None:
    """Drop dead and repeated work, and put what is left in an order that can run."""
    effects = set(tape.effects)
    replaced: dict[Entry, Entry] = {}
    computed: dict[Any, Entry] = {}
    for entry in _in_running_order([*tape.outputs, *tape.effects]):
        entry.inputs = tuple([replaced.get(x, x) for x in entry.inputs])
        same = entry if entry in effects else _shortcut(entry)
        if same is entry and entry not in effects and (entry.op or entry.constant):
            same = computed.setdefault(fingerprint(entry), entry)
        if same is not entry:
            replaced[entry] = same
            same.name = same.name or entry.name
    tape.results = [replaced.get(x, x) for x in tape.results]
    tape.writes = {key: replaced.get(x, x) for key, x in tape.writes.items()}
    tape.entries = _in_running_order([*tape.outputs, *tape.effects])


def fingerprint(entry: Entry) -> tuple[Any, ...]:
    """Equal for entries that compute the same thing. As text, 1 and 1.0 stay apart."""
    if entry.constant:
        return entry.shape, entry.dtype, np.asarray(entry.example).tobytes()
    inputs = [x if type(x) is Entry else repr(x) for x in entry.inputs]
    return entry.op, repr(entry.options), *inputs


def _shortcut(entry: Entry) -> Entry:
    """An earlier entry that `entry` merely repeats, or `entry` itself."""
    op = entry.op
    if op is None or type(entry.inputs[0]) is not Entry:
        return entry
    x: Entry = entry.inputs[0]
    if op is reshape and x.op is reshape:
        entry.inputs = x.inputs
        x = x.inputs[0]
    if (
        op is transpose
        and x.op is transpose
        and not entry.options["axes"]
        and not x.options["axes"]
    ):
        return x.sources[0]
    if op is hadamard and x.constant and np.all(x.example == 1) and entry.sources[1:]:
        op, x = identity, entry.inputs[1]  # the ones that a reverse pass starts from
    if op is divide and entry.inputs[1] == 1:  # the mean of one number
        op = identity
    if op is add and len(entry.sources) == 2:
        zeros = [y for y in entry.inputs if y.constant and not y.example.any()]
        op, x = (identity, entry.inputs[zeros[0] is x]) if zeros else (op, x)
    if op is getitem and (row := _row(entry)):
        return row
    if op is getitem and all(part in (slice(None), ...) for part in entry.options["pattern"]):
        op = identity
    unchanged = op in (identity, reshape, astype, broadcast_to)
    return x if unchanged and (x.shape, x.dtype) == (entry.shape, entry.dtype) else entry


def _row(entry: Entry) -> Entry | None:
    """`stack(rows)[t]` is a row. Its gradient is zeros with one row filled in, read row by row."""
    x, pattern = entry.inputs[0], entry.options["pattern"]
    if len(pattern) != 1 or type(pattern[0]) is not int:
        return None
    row: Entry | None = None
    if x.op is _stack and x.options["axis"] == 0:
        row = x.inputs[pattern[0]]
    elif x.op is scatter and len(x.inputs) == 1:
        (filled,) = x.options["patterns"]
        if len(filled) == 1 and type(filled[0]) is int and (filled[0] - pattern[0]) % x.shape[0]:
            entry.op, entry.inputs, entry.constant = None, (), True
            entry.example = np.broadcast_to(np.zeros((), entry.dtype), entry.shape)
            return entry
        row = x.inputs[0] if len(filled) == 1 and type(filled[0]) is int else None
    return row if type(row) is Entry and row.dtype == entry.dtype else None


def _in_running_order(roots: list[Entry]) -> list[Entry]:
    """What `roots` need, each entry after its inputs and otherwise by its position."""
    users: dict[Entry, list[Entry]] = {root: [] for root in roots}
    found = list(users)
    waiting = {}
    for entry in found:
        sources = entry.sources
        waiting[entry] = len(sources)
        for source in sources:
            if source not in users:
                users[source] = []
                found.append(source)
            users[source].append(entry)
    ties = itertools.count()
    ready = sorted((entry.position, next(ties), entry) for entry in found if not waiting[entry])
    ordered = []
    while ready:
        entry = heapq.heappop(ready)[2]
        ordered.append(entry)
        for user in users[entry]:
            waiting[user] -= 1
            if not waiting[user]:
                heapq.heappush(ready, (user.position, next(ties), user))
    return ordered
