"""The kinds of work on places in memory, between the tape and the machine's instructions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tinygrad_rnn.compiler.tape import Loop, Shape
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.primitive import Primitive


@dataclass
class Assignment:
    """`out = op(*operands)`, element by element. Operands are places and numbers."""

    op: Primitive
    operands: list[Any]
    out: Array
    kept: bool = True  # whether anything outside the chain reads `out`


@dataclass
class Chain:
    shape: Shape  # without its axes of length 1
    dtype: np.dtype[Any]
    backward: bool
    assignments: list[Assignment] = field(default_factory=list)

    @property
    def work(self) -> int:
        """In multiply-adds of a product, which are about ten times as quick as one op here."""
        return 10 * prod(self.shape) * len(self.assignments)


@dataclass
class Product:
    a: Array
    b: Array
    c: Array
    backward: bool

    @property
    def work(self) -> int:
        return self.a.size * self.b.shape[1]


class Operand(NamedTuple):
    """A field that holds an address, and the elements that the instruction reaches from there."""

    place: Array
    offset: int  # bytes from the start of the place
    shape: Shape
    strides: Shape
    written: bool

    @staticmethod
    def whole(place: Array, *, written: bool = False) -> Operand:
        return Operand(place, 0, place.shape, place.strides, written)


@dataclass
class Instruction:
    kind: int
    size: int
    backward: bool
    parts: list[list[Any]]  # the fields for each thread
    work: int = 0


@dataclass
class InNumPy:
    """What the machine cannot do. It stops, and Python calls `function(*arguments)`."""

    function: Callable[..., object]
    arguments: list[Any]
    work: int = 0


@dataclass
class Repeated:
    """A loop. Its tasks are written for step 0, and each place knows how far it moves in a step."""

    loop: Loop
    tasks: list[Task]

    @property
    def work(self) -> int:
        return self.loop.steps * sum(task.work for task in self.tasks)


Task = Chain | Product | Instruction | InNumPy | Repeated
