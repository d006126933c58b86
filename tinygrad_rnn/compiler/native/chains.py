"""A chain of elementwise assignments as links for the machine."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import zip_longest
from operator import itemgetter
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.native import instructions as code
from tinygrad_rnn.compiler.native.sharing import cuts
from tinygrad_rnn.compiler.native.tasks import Chain, Instruction, Operand
from tinygrad_rnn.compiler.tape import Shape
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.ops.elementwise import identity, where
from tinygrad_rnn.engine.ops.essentials import hadamard

Link = tuple[Any, Array, Shape]  # An action, a place and its strides.
_DTYPE_CODES = {dtype: number for number, dtype in enumerate(code.DTYPES)}


class ChainWriter:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.numbers: dict[tuple[str, Any], Array] = {}  # Each fills a block.
        self.scratch = np.empty((threads, code.MAX_CHAIN + 1, code.BLOCK), np.uint8)
        self._number_ids: set[int] = set()
        self._blocks = list(self.scratch[0])

    def instructions(self, chain: Chain) -> Iterator[Instruction]:
        links = list(self._links(chain, self._blocks))
        strides = tuple([steps for _, _, steps in links])
        # Threads take rows, as in a product, or else columns. They must not add into one place.
        totals = [steps for action, _, steps in links if action in code.REDUCTIONS]
        axes = [
            i for i, n in enumerate(chain.shape) if n >= 8 and all(steps[i] for steps in totals)
        ]
        if self.threads == 1 or not axes:
            shares = [self._fields(chain, links, chain.shape, [0] * len(links), 0)]
        else:
            axis, shares = axes[0], []
            unit = code.LINE // chain.dtype.itemsize if axis == len(chain.shape) - 1 else 4
            for thread, (start, stop) in enumerate(cuts(chain.shape[axis], unit, self.threads)):
                shape = (*chain.shape[:axis], stop - start, *chain.shape[axis + 1 :])
                offsets = [start * steps[axis] for steps in strides]
                shares.append(self._fields(chain, links, shape, offsets, thread))
        planes = list(zip_longest(*shares))
        for parts in planes:
            present = [part or [] for part in parts]
            yield Instruction(
                code.CHAIN, chain.dtype.itemsize, chain.backward, present, chain.work // len(planes)
            )

    def _fields(
        self, chain: Chain, links: list[Link], shape: Shape, offsets: list[int], thread: int
    ) -> Iterator[list[Any]]:
        """One thread's share, as an instruction for each plane of rows and columns."""
        shape, strides = _fewest_axes(shape, tuple([steps for _, _, steps in links]))
        own, plane = thread * self.scratch.strides[0], shape[-2:]
        planes = np.ndindex(shape[:-2]) if len(shape) > 2 else [()]
        for index in planes:
            fields: list[Any] = [*plane, Operand(self._blocks[-1], own, (), (), False)]
            for (action, place, _), steps, offset in zip(links, strides, offsets, strict=True):
                if index:
                    offset += int(np.dot(index, steps[:-2]))
                is_block = place.base is self.scratch or id(place) in self._number_ids
                dtype = chain.dtype if is_block else place.dtype
                access = code.ADJACENT if is_block else _access(steps[-1], dtype, chain.dtype)
                actions = [action]
                written = action == code.STORE
                if written and access == code.REPEATED:  # It is a single element.
                    access = code.ADJACENT
                elif action in code.REDUCTIONS:
                    along_row, op, _ = code.REDUCTIONS[action]
                    written = True
                    actions = [code.ACTIONS[op, False], code.STORE] if steps[-1] else [along_row]
                operand = Operand(
                    place, own if place.base is self.scratch else offset, plane, steps[-2:], written
                )
                for action in actions:
                    fields += [action, access, operand, *operand.strides, _DTYPE_CODES[dtype]]
            yield fields

    def _number(self, x: float, dtype: np.dtype[Any]) -> Array:
        if (repr(x), dtype) not in self.numbers:
            with np.errstate(over="ignore"):
                self.numbers[repr(x), dtype] = np.full(
                    code.BLOCK // dtype.itemsize, float(x), dtype
                )
            self._number_ids.add(id(self.numbers[repr(x), dtype]))
        return self.numbers[repr(x), dtype]

    def _links(self, chain: Chain, scratch: list[Array]) -> Iterator[Link]:
        """Each link's action, place and strides. A result is stored only if it is read back."""
        actions = _actions(chain)
        read = {id(x) for action, x, _ in actions if action != code.STORE}
        private = [id(step.out) for step in chain.assignments if not step.kept]
        in_scratch = dict(zip(private, scratch, strict=False))
        no_strides = (0,) * len(chain.shape)
        for action, x, shape in actions:
            if x is None or id(x) in in_scratch:  # One block of scratch stays in the cache.
                if action != code.STORE or id(x) in read:
                    yield action, in_scratch.get(id(x), scratch[-1]), no_strides
            elif isinstance(x, np.ndarray):
                yield action, x, _broadcast_strides(x.shape, x.strides, shape)
            else:
                yield action, self._number(x, chain.dtype), no_strides


def _actions(chain: Chain) -> list[tuple[Any, Any, Shape]]:
    """The chain as actions on one running value, each with its operand and its shape."""
    actions: list[tuple[Any, Any, Shape]] = []
    running = None
    for step in chain.assignments:
        first, *others = step.operands
        shape = first.shape if step.op in code.REDUCTIONS else step.out.shape
        swapped = len(others) == 1 and others[0] is running and first is not running
        if swapped:
            first, others = others[0], [first]
        if first is not running:
            actions.append((code.LOAD, first, shape))
        if step.op in code.REDUCTIONS:
            actions.append((step.op, step.out, shape))
            running = None
            continue
        if step.op is where:
            actions += [(code.WHERE, other, shape) for other in others]
        elif step.op is hadamard and others[0] is first:
            actions.append((code.SQUARE, None, shape))
        elif step.op is not identity:
            actions.append((code.ACTIONS[step.op, swapped], others[0] if others else None, shape))
        actions.append((code.STORE, step.out, shape))
        running = step.out
    return actions


@lru_cache(maxsize=1024)
def _broadcast_strides(own: Shape, strides: Shape, shape: Shape) -> Shape:
    """The strides along the axes of `shape` that are longer than 1."""
    padded = [0] * (len(shape) - len(own))  # Broadcasting repeats an element by a stride of 0.
    padded += [stride if length > 1 else 0 for length, stride in zip(own, strides, strict=True)]
    return tuple(stride for length, stride in zip(shape, padded, strict=True) if length != 1)


@lru_cache(maxsize=1024)
def _fewest_axes(shape: Shape, strides: tuple[Shape, ...]) -> tuple[Shape, list[Shape]]:
    """Merge neighbouring axes that every link walks as one. At least two are left."""
    axes: list[tuple[int, Shape]] = [(1, (0,) * len(strides))] * 2
    for length, steps in zip(shape, zip(*strides, strict=True), strict=True):
        outer, outer_steps = axes[-1]
        if outer == 1 or outer_steps == tuple(length * step for step in steps):
            axes[-1] = outer * length, steps
        else:
            axes.append((length, steps))
    # The machine loops over the last two axes and Python over the rest, so the shortest go first.
    outer_axes = sorted(axes[1:-1] or axes[:1], key=itemgetter(0))
    lengths, steps_by_axis = zip(*outer_axes, axes[-1], strict=True)
    return lengths, list(zip(*steps_by_axis, strict=True))


def _access(stride: int, dtype: np.dtype[Any], working: np.dtype[Any]) -> int:
    if dtype == working and stride == 0:
        return code.REPEATED
    if dtype == working and stride == dtype.itemsize:
        return code.ADJACENT
    if stride == dtype.itemsize and dtype.kind in "fb":
        return code.CONVERTED
    return code.ONE_BY_ONE
