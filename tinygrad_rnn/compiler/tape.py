"""The tape: a flat list of ops, each reading earlier ones. It holds no Python state.

A loop's body is on the tape once. Its entries are marked with their `Loop`, and each stands for one
value at every step. Four ops lead into a body and out of it:

    row(sequence)    in the body, the element of a sequence at this step
    carried(first)   in the body, a part of the state: `first`, and then its `next` of the last step
    stacked(x)       after the loop, the values of `x` at all steps
    final(carried)   after the loop, that part of the state

So `h, hs = scan(lambda h, x: (tanh(h + x),) * 2, h0, xs)` is

    x = row(xs);  h = carried(h0);  new = tanh(h + x);  h.next = new;  final(h);  stacked(new)
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from math import prod
from operator import attrgetter
from typing import Any, Literal, NamedTuple, NoReturn, TypeAlias

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.ops import elementwise, essentials, logic
from tinygrad_rnn.engine.ops.shapes import transpose
from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.engine.tensor import Tensor

Field: TypeAlias = Literal["data", "grad"]
Shape: TypeAlias = tuple[int, ...]


class Loop(NamedTuple):
    number: int  # It tells the loops of one tape apart.
    steps: int
    reverse: bool


def _loop_op(name: str) -> Primitive:
    def forward(*inputs: Any, loop: Loop) -> NoReturn:
        raise NotImplementedError("the program that runs the loop takes this op's place")

    forward.__name__ = name
    return Primitive(forward, (None,))


row, carried, stacked, final = map(_loop_op, ["row", "carried", "stacked", "final"])
LOOP_OPS = {row, carried, stacked, final}


@dataclass(eq=False, slots=True)
class Entry:
    """One value on the tape: an op's result, or with no op a constant or an input."""

    op: Primitive | None
    inputs: tuple[Any, ...]  # Entries and Python numbers.
    options: dict[str, Any]
    shape: Shape
    dtype: np.dtype[Any]
    example: Any = None  # Its array during the recording, if a later stage needs that.
    constant: bool = False
    name: str | None = None
    step: int | None = None
    backward: bool = False  # Whether it is part of a reverse pass.
    position: int = 0  # Its index when it was recorded. Entries run in this order if they can.
    loop: Loop | None = None  # The loop in whose body it is.
    next: Entry | None = None  # For `carried`, the value that it has at the following step.

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def sources(self) -> list[Entry]:
        return [x for x in self.inputs if type(x) is Entry]

    @property
    def needs(self) -> list[Entry]:
        """Its sources, and what it takes from the step before."""
        return [*self.sources, self.next] if self.next else self.sources

    @property
    def is_zeros(self) -> bool:
        return self.constant and not distinct_part(self.example).any()

    @property
    def ends_loop(self) -> Loop | None:
        """The loop whose result it is."""
        return self.options["loop"] if self.op is stacked or self.op is final else None

    def find_loop(self) -> None:
        """An op is in a loop only if an input is, so work on the weights alone is done once."""
        if self.op in LOOP_OPS:
            self.loop = None if self.ends_loop else self.options["loop"]
            return
        self.loop = None
        for x in self.inputs:
            if type(x) is Entry and x.loop:
                self.loop = x.loop

    @property
    def is_transpose(self) -> bool:
        """Whether it is `x.T`."""
        return self.op is transpose and not self.options["axes"]

    def beside(self, op: Primitive, inputs: Any, shape: Shape, /, **options: Any) -> Entry:
        """A new entry of the same dtype, at the same point of the tape."""
        made = Entry(op, tuple(inputs), options, shape, self.dtype)
        made.step, made.backward, made.position = self.step, self.backward, self.position
        made.find_loop()
        return made

    def become(self, other: Entry) -> None:
        """Stand for `other` from now on. `simplify` then gives its readers `other` itself."""
        self.op, self.inputs, self.options = elementwise.identity, (other,), {}
        self.loop, self.next = other.loop, None

    def become_zeros(self) -> None:
        self.op, self.inputs, self.options, self.constant = None, (), {}, True
        self.loop, self.next = None, None
        self.example = repeated_zero(self.shape, self.dtype)


Users: TypeAlias = dict[Entry, list[Entry | None]]


@dataclass
class ReversePass:
    """How the gradients of a function's results become those of its inputs."""

    tape: Tape  # The function's entries and then the pass's. Its arguments are the seeds.
    output_names: dict[int, str | None]  # By position, the results that need a gradient.
    used_inside: set[int] = field(default_factory=set)  # Those that other results are made from.
    unchanged: dict[int, Tensor | int] = field(default_factory=dict)  # Results that are inputs.
    inputs: list[Tensor | int] = field(default_factory=list)  # A number is an argument's index.
    gradients: list[Entry | None] = field(default_factory=list)  # One for each input.
    error: Exception | None = None  # What `backward()` must raise.


@dataclass
class Tape:
    entries: list[Entry] = field(default_factory=list)
    arguments: list[Entry] = field(default_factory=list)
    results: list[Entry] = field(default_factory=list)
    result_tree: Any = None  # What the function returned, with `...` in each result's place.
    effects: list[Entry] = field(default_factory=list)  # These run even if nothing reads them.
    # What the function does to Tensors that outlive the call.
    reads: dict[tuple[Tensor, Field], Entry] = field(default_factory=dict)
    writes: dict[tuple[Tensor, Field], Entry] = field(default_factory=dict)
    found_without_grad: list[Tensor] = field(default_factory=list)
    left_without_grad: list[Tensor] = field(default_factory=list)
    reverse_pass: ReversePass | None = None

    @property
    def outputs(self) -> list[Entry]:
        return [*self.results, *self.writes.values()]

    @property
    def has_loops(self) -> bool:
        return any(entry.ends_loop for entry in self.entries)

    @property
    def has_users_effects(self) -> bool:
        """Whether it runs an op that a user declared not pure, which may do anything."""
        return any(e.op and not e.op.pure and not is_built_in(e.op) for e in self.effects)

    def copy(self) -> Tape:
        """The same tape in new entries, so that a pass can change it and leave this one."""
        copies = {entry: replace(entry) for entry in self.entries}
        for copy in copies.values():
            copy.inputs = tuple([copies[x] if type(x) is Entry else x for x in copy.inputs])
            copy.next = copy.next and copies[copy.next]
        return replace(
            self,
            entries=list(copies.values()),
            arguments=[copies[entry] for entry in self.arguments],
            results=[copies[entry] for entry in self.results],
            effects=[copies[entry] for entry in self.effects],
            reads={key: copies[entry] for key, entry in self.reads.items()},
            writes={key: copies[entry] for key, entry in self.writes.items()},
        )

    def forget_values(self) -> None:
        """Let go of the recorded floats, or each tape would keep its own weights alive."""
        for entry in (self.reverse_pass.tape if self.reverse_pass else self).entries:
            if entry.dtype.kind == "f" and not entry.constant:
                entry.example = None

    def sections(self) -> list[tuple[Loop | None, list[Entry]]]:
        """The entries in their order, cut wherever a loop's body starts or ends."""
        return [(loop, list(run)) for loop, run in groupby(self.entries, attrgetter("loop"))]

    def users(self) -> Users:
        """Who reads each entry. None stands for the caller, or for a loop's following step."""
        users: Users = defaultdict(list)
        for entry in self.entries:
            for source in entry.inputs:
                if type(source) is Entry:
                    users[source].append(entry)
            if entry.next:
                users[entry.next].append(None)
        for output in self.outputs:
            users[output].append(None)
        return users

    def independent_of_arguments(self) -> set[Entry]:
        """The entries that depend only on weights and constants."""
        varying = {*self.arguments, *self.effects}
        varying.update(entry for (_, field), entry in self.reads.items() if field == "grad")
        for entry in self.entries:
            if entry.loop or entry.ends_loop or not varying.isdisjoint(entry.inputs):
                varying.add(entry)
        return set(self.entries) - varying


def repeated_zero(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """Read-only zeros that take the memory of one."""
    return np.ndarray(shape, dtype, bytes(dtype.itemsize), strides=[0] * len(shape))


def distinct_part(array: Array) -> Array:
    """The array, or a single element of it if it is one number that is broadcast."""
    if array.size > 1 and not any(array.strides):
        return array.flat[:1]
    return array


def contents(array: Array) -> tuple[Hashable, ...]:
    """Equal for two arrays that hold the same bits, wherever in memory they are."""
    return array.shape, array.dtype, distinct_part(array).tobytes()


def needed_for(roots: Iterable[Entry], given: Iterable[Entry] = ()) -> dict[Entry, None]:
    """`roots` and what they are computed from, not looking behind `given`, as an ordered set."""
    known = set(given)
    needed = dict.fromkeys(roots)
    to_visit = deque(needed)
    while to_visit:
        entry = to_visit.popleft()
        if entry not in known:
            for source in (*entry.inputs, entry.next):
                if type(source) is Entry and source not in needed:
                    needed[source] = None
                    to_visit.append(source)
    return needed


# The ops whose result at each position depends only on their inputs at that position.
ELEMENTWISE_OPS = [essentials.sigmoid, essentials.tanh, essentials.hadamard] + [
    op
    for module in (elementwise, logic)
    for op in vars(module).values()
    if isinstance(op, Primitive) and op.__module__ == module.__name__ and not op.signature.settings
]


@lru_cache(maxsize=256)
def is_built_in(op: Primitive) -> bool:
    return op.__module__.startswith("tinygrad_rnn.engine.ops.") or op in LOOP_OPS


def running_sum(entry: Entry, users: Users) -> Entry | None:
    """If the entry is a part of a loop's state that is only added to, the term that is added."""
    total = entry.next
    if not total or total.op is not elementwise.add or users[total] != [None]:
        return None
    if [user for user in users[entry] if user is None or user.op is not final] != [total]:
        return None
    so_far, term = total.inputs
    if so_far is not entry or type(term) is not Entry:
        return None
    return term if (term.shape, term.dtype) == (entry.shape, entry.dtype) else None
