"""Tasks as the words of a program, and places as offsets in the regions of its memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np

from tinygrad_rnn.compiler.native import instructions as code
from tinygrad_rnn.compiler.native import processor, sharing, threads
from tinygrad_rnn.compiler.native.allocation import allocate
from tinygrad_rnn.compiler.native.chains import ChainWriter
from tinygrad_rnn.compiler.native.memory import CONSTANTS, FIXED_WEIGHTS, SCRATCH, aligned_zeros
from tinygrad_rnn.compiler.native.places import address, owner, step_of
from tinygrad_rnn.compiler.native.tasks import (
    Chain,
    InNumPy,
    Instruction,
    Operand,
    Product,
    Repeated,
    Task,
)
from tinygrad_rnn.compiler.tape import Loop, Shape
from tinygrad_rnn.engine.graph import Array


class View(NamedTuple):
    """A place, as Python finds it in the regions of one call."""

    shape: Shape
    dtype: np.dtype[Any]
    region: int
    offset: int
    strides: Shape
    step: int

    def of(self, regions: Sequence[Array], t: int = 0) -> Array:
        shape, dtype, region, offset, strides, step = self
        return np.ndarray(shape, dtype, regions[region], offset + t * step, strides)


class Assembly:
    def __init__(
        self,
        sections: Sequence[list[Task]],
        lasting: list[Array],
        constants: list[tuple[Array, Array]],
        blocks: list[Array],
    ) -> None:
        """`lasting` places are never used for anything else. `blocks` are the last four regions."""
        work = sum(task.work for section in sections for task in section)
        self._threads = threads.thread_count() if work >= sharing.MIN_TOTAL_WORK else 1
        self._chains = ChainWriter(self._threads)
        lowered = [self._lowered(section) for section in sections]
        constants = [*constants, *((x, x) for x in self._chains.numbers.values())]
        self._allocate(lowered, lasting, constants, blocks)

        self.helpers = 0  # How many other threads it has work for.
        self.calls: list[tuple[Callable[..., object], list[Any]]] = []  # The work left to Python.
        self.starts: list[int] = []  # The index of each section's first word.
        self._words: list[int] = []
        self._addresses: list[list[int]] = [[] for _ in range(code.REGIONS)]  # Indices of words.
        self._moving: list[tuple[int, int | None, int, int]] = []  # In the loop being written.
        for section in lowered:
            self.starts.append(len(self._words))
            self._write_tasks(section)
            self._write(code.STOP, [])

        self.words = np.array(self._words, np.int64)
        start = address(self.words)
        table = [[0, len(found), *[start + 8 * i for i in found]] for found in self._addresses]
        self.relocations = np.array([word for part in table for word in part], np.int64)

    def _lowered(self, tasks: Sequence[Task]) -> list[Task]:
        """The tasks, with chains and products as instructions that have a part for each thread."""
        lowered: list[Task] = []
        for task in tasks:
            if isinstance(task, Chain):
                lowered += self._chains.instructions(task)
            elif isinstance(task, Product):
                lowered.append(_product(task, self._threads))
            elif isinstance(task, Repeated):
                lowered.append(Repeated(task.loop, self._lowered(task.tasks)))
            else:
                lowered.append(task)
        return lowered

    # Places.

    def _allocate(
        self,
        sections: list[list[Task]],
        lasting: list[Array],
        constants: list[tuple[Array, Array]],
        blocks: list[Array],
    ) -> None:
        # By an array's id: its region, and what turns an address in it into an offset there.
        self._homes = {id(owner(x)): (i, -address(x)) for i, x in enumerate(blocks, FIXED_WEIGHTS)}
        self._located: dict[int, tuple[int, int, Array]] = {}
        offsets, size = allocate([place for place, _ in constants])
        self._homes |= {id(x): (CONSTANTS, offset - address(x)) for x, offset in offsets}
        self.constants = aligned_zeros(size)
        for place, value in constants:
            self.view(place).of([self.constants, self.constants])[...] = value

        # The first section is skipped while its inputs stay the same, so all that it touches lasts.
        lasting = [
            *lasting,
            self._chains.scratch,
            *(x for task in sections[0] for x in _places(task)),
        ]
        by_task = [_places(task) for section in sections for task in section]
        offsets, self.scratch_size = allocate(lasting, by_task, elsewhere=self._homes)
        self._homes |= {id(x): (SCRATCH, offset - address(x)) for x, offset in offsets}
        sizes = [self.scratch_size, size, *map(len, blocks)]
        self._region_starts = [0, *accumulate(sizes)]  # As if the regions lay end to end.

    def _locate(self, place: Array) -> tuple[int, int]:
        """Its region, and its offset there."""
        if id(place) not in self._located:
            region, shift = self._homes[id(owner(place))]
            self._located[id(place)] = region, address(place) + shift, place
        return self._located[id(place)][:2]

    def view(self, place: Array) -> View:
        region, offset = self._locate(place) if place.size else (CONSTANTS, 0)
        step = step_of(place) if place.size else 0
        return View(place.shape, place.dtype, region, offset, place.strides, step)

    def _runs(self, steps: Sequence[Sequence[Instruction]]) -> Iterator[list[Instruction]]:
        """Runs in which the threads need not wait for each other, over these steps of a loop."""
        if self._threads == 1:
            return iter([[instruction for step in steps for instruction in step]])

        def position(operand: Operand, t: int) -> int:
            region, offset = self._locate(operand.place)
            return (
                self._region_starts[region] + offset + operand.offset + t * step_of(operand.place)
            )

        return sharing.barrier_free_runs(steps, self._threads, self._region_starts[-1], position)

    # Words.

    def _write_tasks(self, tasks: Sequence[Any]) -> None:
        for kind, group in groupby(tasks, type):
            if kind is Instruction:
                for run in self._runs([list(group)]):
                    self._write_shared(run, None)
            elif kind is Repeated:
                for task in group:
                    self._write_loop(task.loop, task.tasks)
            else:
                for task in group:
                    self._write_call(task)

    def _write_loop(self, loop: Loop, tasks: Sequence[Any]) -> None:
        """If it can, each thread runs all the steps alone. Two steps show whether it can."""
        is_native = all(isinstance(task, Instruction) for task in tasks)
        if is_native and len(list(self._runs([tasks, tasks]))) == 1:
            self._write_shared(tasks, loop)
        else:
            with self._repeating(loop):
                self._write_tasks(tasks)

    def _write_shared(self, run: Sequence[Instruction], loop: Loop | None) -> None:
        work = sum(instruction.work for instruction in run) * (loop.steps if loop else 1)
        busy = range(max([len(instruction.parts) for instruction in run], default=1))
        shares = [[thread] for thread in busy] if work >= sharing.MIN_WORK else [list(busy)]
        self.helpers = max(self.helpers, len(shares) - 1)
        with self._enclosing(code.SHARED):
            for share in shares:
                with self._enclosing(code.SHARE), self._repeating(loop):
                    for instruction in run:
                        for thread, fields in enumerate(instruction.parts):
                            if fields and thread in share:
                                self._write(
                                    instruction.kind, fields, instruction.backward, instruction.size
                                )

    def _write_call(self, task: InNumPy) -> None:
        arguments = [self.view(x) if isinstance(x, np.ndarray) else x for x in task.arguments]
        self._write(code.CALL, [len(self.calls), 0])
        self.calls.append((task.function, arguments))
        if any(type(x) is View and x.step for x in arguments):
            self._moving.append((len(self._words) - 1, None, 0, 1))  # Its last field counts steps.

    def _write(
        self, kind: int, fields: Sequence[Any], backward: bool = False, size: int = 0
    ) -> None:
        words = self._words
        words += [kind, 8 * (code.HEADER + len(fields)), backward, size]
        for field in fields:
            if type(field) is Operand:
                region, offset = self._locate(field.place)
                if step := step_of(field.place):
                    self._moving.append((len(words), region, offset + field.offset, step))
                else:
                    self._addresses[region].append(len(words))
                field = offset + field.offset
            words.append(field)

    @contextmanager
    def _enclosing(self, kind: int) -> Iterator[None]:
        """An instruction whose fields are the words that the block writes."""
        start = len(self._words)
        self._write(kind, [])
        yield
        self._words[start + 1] = 8 * (len(self._words) - start)

    @contextmanager
    def _repeating(self, loop: Loop | None) -> Iterator[None]:
        """What the block writes is the body of the loop, if there is one."""
        if not loop:
            yield
            return
        words, start = self._words, len(self._words)
        self._write(code.LOOP, [0])
        yield
        end = len(words)
        words[start + code.HEADER] = 8 * (end - start)
        with self._enclosing(code.REPEAT):
            words += [8 * (end - start - code.HEADER - 1), loop.steps, 0]
            for index, region, first, step in self._moving:
                if loop.reverse:
                    first, step = first + (loop.steps - 1) * step, -step
                if region is not None:
                    self._addresses[region].append(len(words) + 1)
                words += [index - end, first, step]
        self._moving = []


def _product(task: Product, thread_count: int) -> Instruction:
    a, b, c = task.a, task.b, task.c
    if len(c) >= 8:
        areas = [(slice(*cut), slice(None)) for cut in sharing.cuts(len(c), 4, thread_count)]
    else:
        cuts = sharing.cuts(c.shape[1], code.LINE // c.itemsize, thread_count)
        areas = [(slice(None), slice(*cut)) for cut in cuts]
    parts = []
    for rows, columns in areas:
        fields: list[int | Operand] = [*c[rows, columns].shape, len(b)]
        fields += [Operand.whole(a[rows]), *a.strides]
        fields += [Operand.whole(b[:, columns]), b.strides[0]]
        fields += [Operand.whole(c[rows, columns], written=True), c.strides[0], processor.TILE]
        parts.append(fields)
    return Instruction(code.PRODUCT, c.itemsize, task.backward, parts, task.work)


def _places(task: Task) -> list[Array]:
    if isinstance(task, Repeated):
        return [place for inner in task.tasks for place in _places(inner)]
    if isinstance(task, InNumPy):
        return [x for x in task.arguments if isinstance(x, np.ndarray)]
    assert isinstance(task, Instruction)
    return [x.place for x in next(filter(None, task.parts)) if type(x) is Operand]
