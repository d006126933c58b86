"""Tasks as instructions, and places as addresses in one buffer whose parts are used again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.native import instructions as code
from tinygrad_rnn.compiler.native.layout import address, owner
from tinygrad_rnn.compiler.native.tasks import Chain, InNumPy, Instruction, Task
from tinygrad_rnn.compiler.tape import Shape
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.ops.elementwise import identity, where

Stage = Callable[[], object]


class Failed(Exception):
    """A check or an index failed in the machine."""


class Assembler:
    """Assembles sections of tasks. `lasting` places keep their contents between runs."""

    def __init__(
        self, sections: Sequence[list[Task]], lasting: list[Array], run: Callable[[int, int], bool]
    ) -> None:
        self._numbers: dict[tuple[str, Any], Array] = {}
        self._scratch = np.empty((code.LONGEST_CHAIN + 1, code.BLOCK), np.uint8)
        self._locals = list(self._scratch)
        lowered = [[self._lower(task) for task in section] for section in sections]
        # The first section is skipped while its inputs stay the same, so all that it touches lasts.
        lasting = [*lasting, self._scratch, *self._numbers.values()]
        lasting += [place for task in lowered[0] for place in _places(task)]
        offsets, size = _allocate([task for section in lowered for task in section], lasting)

        memory = np.zeros(size + code.MARGIN + 64, np.uint8)
        self.buffer = memory[-address(memory) % 64 :]
        self._base = address(self.buffer)
        self._shifts = {id(array): offset - address(array) for array, offset in offsets}
        for number in self._numbers.values():
            self.real(number)[...] = number
        self._programs: list[Array] = []
        self.sections = [self._stages(section, run) for section in lowered]

    def _offset(self, place: Array) -> int:
        return address(place) + self._shifts[id(owner(place))]

    def real(self, place: Array) -> Array:
        """The part of the buffer that a place stands for."""
        if not place.size:
            return place
        return np.ndarray(place.shape, place.dtype, self.buffer, self._offset(place), place.strides)

    def _stages(
        self, section: list[Instruction | InNumPy], run: Callable[[int, int], bool]
    ) -> list[Stage]:
        stages: list[Stage] = []
        words: list[int] = []
        flushing = False
        spare = self._base + self._offset(self._locals[-1])

        def run_or_fail(start: int) -> None:
            if not run(start, spare):
                raise Failed

        for task in [*section, None]:
            if isinstance(task, Instruction):
                if task.backward != flushing:
                    words += [code.FLUSH, flushing := task.backward]
                words += [x if type(x) is int else self._address(x) for x in task.fields]
                continue
            if words:
                self._programs.append(np.array([*words, code.STOP, 0], np.int64))
                stages.append(partial(run_or_fail, address(self._programs[-1])))
                words, flushing = [], False
            if task:
                arguments = [
                    self.real(x) if isinstance(x, np.ndarray) else x for x in task.arguments
                ]
                stages.append(partial(task.function, *arguments))
        return stages

    def _address(self, field: Any) -> int:
        place, extra = field if type(field) is tuple else (field, 0)
        return self._base + self._offset(place) + int(extra)

    def _lower(self, task: Task) -> Instruction | InNumPy:
        return self._chain(task) if isinstance(task, Chain) else task

    def _number(self, x: float, dtype: np.dtype[Any]) -> Array:
        if (repr(x), dtype) not in self._numbers:
            with np.errstate(over="ignore"):
                self._numbers[repr(x), dtype] = np.array(float(x), dtype)
        return self._numbers[repr(x), dtype]

    def _chain(self, chain: Chain) -> Instruction:
        links = list(self._links(chain))
        shape, strides = _fewest_axes(chain.shape, tuple([steps for _, _, steps in links]))
        templates = []
        for (action, place, _), steps in zip(links, strides, strict=True):
            dtype = chain.dtype if place.base is self._scratch else place.dtype
            access = (
                code.ADJACENT
                if place.base is self._scratch
                else _access(steps[-1], dtype, chain.dtype)
            )
            actions = [action]
            if action == code.STORE and access == code.REPEATED:  # a single element
                access = code.ADJACENT
            elif action in code.REDUCTIONS:
                along_row, op, _ = code.REDUCTIONS[action]
                actions = [code.ACTIONS[op, False], code.STORE] if steps[-1] else [along_row]
            templates += [(a, access, place, steps, code.DTYPES.index(dtype)) for a in actions]

        fields: list[Any] = []
        for index in np.ndindex(shape[:-2]) if len(shape) > 2 else [()]:
            fields += [code.CHAIN, chain.dtype.itemsize, *shape[-2:], len(templates)]
            for action, access, place, steps, dtype_code in templates:
                start = (place, np.dot(index, steps[:-2])) if index else place
                fields += [action, access, start, *steps[-2:], dtype_code]
        return Instruction(fields, chain.backward)

    def _links(self, chain: Chain) -> Iterator[tuple[Any, Array, Shape]]:
        """Each link's action, place and strides. A result is stored only if it is read back."""
        plan: list[tuple[Any, Any, Shape]] = []
        running = None
        for step in chain.assignments:
            first, *others = step.operands
            shape = first.shape if step.op in code.REDUCTIONS else step.out.shape
            swapped = len(others) == 1 and others[0] is running and first is not running
            if swapped:
                first, others = others[0], [first]
            if first is not running:
                plan.append((code.LOAD, first, shape))
            if step.op in code.REDUCTIONS:
                plan.append((step.op, step.out, shape))
                running = None
                continue
            if step.op is where:
                plan += [(code.WHERE, other, shape) for other in others]
            elif step.op is not identity:
                plan.append((code.ACTIONS[step.op, swapped], others[0] if others else None, shape))
            plan.append((code.STORE, step.out, shape))
            running = step.out

        read = {id(x) for action, x, _ in plan if action != code.STORE}
        private = [id(step.out) for step in chain.assignments if not step.kept]
        local = dict(zip(private, self._locals, strict=False))
        nowhere = (0,) * len(chain.shape)
        for action, x, shape in plan:
            if x is None or id(x) in local:  # one block of scratch, which stays in the cache
                if action != code.STORE or id(x) in read:
                    yield action, local.get(id(x), self._locals[-1]), nowhere
            elif isinstance(x, np.ndarray):
                yield action, x, _broadcast_strides(x.shape, x.strides, shape)
            else:
                yield action, self._number(x, chain.dtype), nowhere


@lru_cache(maxsize=1024)
def _broadcast_strides(own: Shape, strides: Shape, shape: Shape) -> Shape:
    """The strides along the axes of `shape` that are longer than 1."""
    padded = [0] * (len(shape) - len(own)) + [
        s * (n > 1) for n, s in zip(own, strides, strict=True)
    ]
    return tuple(stride for n, stride in zip(shape, padded, strict=True) if n != 1)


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
    axes[:-1] = sorted(
        axes[1:-1] or axes[:1], key=lambda axis: axis[0]
    )  # Python unrolls the shortest
    return tuple(length for length, _ in axes), list(
        zip(*(steps for _, steps in axes), strict=True)
    )


def _access(stride: int, dtype: np.dtype[Any], working: np.dtype[Any]) -> int:
    if dtype == working and stride in (0, dtype.itemsize):
        return code.ADJACENT if stride else code.REPEATED
    return code.CONVERTED if stride == dtype.itemsize and dtype.kind in "fb" else code.ONE_BY_ONE


def _places(task: Instruction | InNumPy) -> list[Array]:
    fields = task.fields if isinstance(task, Instruction) else task.arguments
    return [x[0] if type(x) is tuple else x for x in fields if isinstance(x, np.ndarray | tuple)]


def _allocate(
    tasks: list[Instruction | InNumPy], lasting: list[Array]
) -> tuple[list[tuple[Array, int]], int]:
    """An offset for every array, and the total size. A dead array's bytes go to the next one."""
    touched = [{id(a): a for a in map(owner, _places(task))} for task in tasks]
    forever = {id(a): a for a in map(owner, lasting)}
    last_use = {key: i for i, arrays in enumerate(touched) for key in arrays if key not in forever}
    offsets: dict[int, tuple[Array, int]] = {}
    free: dict[int, list[int]] = defaultdict(list)
    size = 0
    for i, arrays in enumerate([forever, *touched], start=-1):
        for key, array in arrays.items():
            if key not in offsets and free[array.nbytes]:
                offsets[key] = array, free[array.nbytes].pop()
            elif key not in offsets:
                offsets[key] = array, size
                size += -(-array.nbytes // 64) * 64
        for key, array in arrays.items():
            if last_use.get(key) == i:
                free[array.nbytes].append(offsets[key][1])
    return list(offsets.values()), size
