"""Share work among threads.

Every instruction is cut into parts by its rows. The sequences of a batch do not meet until the
loss, so a thread can usually run its part of hundreds of instructions without waiting for another.
That is not assumed but found, from the bytes that each part reads and writes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from math import ceil

from tinygrad_rnn.compiler.native.tasks import Instruction, Operand

MIN_WORK = 400_000  # In multiply-adds: about ten microseconds, the least that is worth sharing.
MIN_TOTAL_WORK = 25_000_000  # Below it, moving data between cores costs more than they gain.
_GRAIN = 16  # This many bytes count as one place.


def cuts(length: int, unit: int, threads: int) -> list[tuple[int, int]]:
    """Ranges that cover `length` in whole units, one for each thread that can have one."""
    units = ceil(length / unit)
    parts = min(threads, units)
    return list(pairwise(min(length, ceil(units * i / parts) * unit) for i in range(parts + 1)))


def barrier_free_runs(
    steps: Sequence[Sequence[Instruction]],
    threads: int,
    size: int,
    position: Callable[[Operand, int], int],
) -> Iterator[list[Instruction]]:
    """Runs of instructions in which no thread touches what another writes.

    `steps` has the instructions for each step t, at which an operand starts at `position(x, t)`.
    """
    read, written = ([bytearray(size // _GRAIN + 1) for _ in range(threads)] for _ in range(2))
    run: list[Instruction] = []
    marked: list[tuple[bytearray, int, int]] = []
    for t, instruction in [(t, x) for t, step in enumerate(steps) for x in step]:
        spans = {
            (thread, x.written, *_span(x, position(x, t)))
            for thread, part in enumerate(instruction.parts)
            for x in part
            if type(x) is Operand
        }
        if any(
            written[other].find(1, start, stop) >= 0
            or (writes and read[other].find(1, start, stop) >= 0)
            for thread, writes, start, stop in spans
            for other in range(threads)
            if other != thread
        ):
            yield run
            for marks, start, stop in marked:
                marks[start:stop] = bytes(stop - start)
            run, marked = [], []
        run.append(instruction)
        for thread, writes, start, stop in spans:
            marks = (written if writes else read)[thread]
            marks[start:stop] = b"\1" * (stop - start)
            marked.append((marks, start, stop))
    yield run


def _span(operand: Operand, start: int) -> tuple[int, int]:
    low, high = start, start + operand.place.itemsize
    for length, stride in zip(operand.shape, operand.strides, strict=True):
        reach = (length - 1) * stride
        if reach > 0:
            high += reach
        else:
            low += reach
    return low // _GRAIN, ceil(high / _GRAIN)
