"""The tape as work on places in memory. Neighbouring elementwise ops fuse into one chain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.native import instructions as code
from tinygrad_rnn.compiler.native.layout import JOINS, Layout, is_view, slots
from tinygrad_rnn.compiler.native.places import (
    at_all_steps,
    has_adjacent_rows,
    new_place,
    owner,
    part_of,
    reshaped,
    row_pitch,
    same_place,
    step_of,
)
from tinygrad_rnn.compiler.native.tasks import (
    Assignment,
    Chain,
    InNumPy,
    Instruction,
    Operand,
    Product,
    Repeated,
    Task,
)
from tinygrad_rnn.compiler.numpy_program import checked_forward
from tinygrad_rnn.compiler.patterns import is_product
from tinygrad_rnn.compiler.tape import Entry, Loop, Tape, carried, final, row, stacked
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.ops import logic, reductions
from tinygrad_rnn.engine.ops.elementwise import add, astype, identity, where
from tinygrad_rnn.engine.ops.indexing import ARRAY, Pattern, getitem, scatter, sparse_gradients_in
from tinygrad_rnn.engine.primitive import Primitive

_HUGE_PRODUCT = 2**32  # In multiply-adds. A larger one is left to BLAS, which uses every core.
_MANY_ROWS = 16
_SHORT_ROW = 64  # Copying so few elements takes less time than starting an instruction.
DType = np.dtype[Any]
FLOAT32, FLOAT64 = code.DTYPES[:2]


class Planner:
    def __init__(self, tape: Tape, layout: Layout) -> None:
        self.layout, self.users = layout, tape.users()
        self.tasks: list[Task] = []
        self._chain: Chain | None = None  # still open, and not yet among the tasks
        self._made: dict[Entry, Assignment] = {}  # in that chain, element for element
        self._reduced: set[Entry] = set()  # the reductions in that chain
        self._unfinished: set[Entry] = set()  # not to be read until that chain has run
        self._packed: dict[Entry, Array] = {}
        self._ones: dict[DType, Array] = {}
        self._rows_to_copy: list[tuple[Array, Array]] = []  # for all steps, before the loop
        self._backward = False

    def plan(self, entry: Entry) -> None:
        if not entry.op or entry.op is stacked or (not entry.size and entry.op.pure):
            return
        self._backward = entry.backward
        if entry.op is final:
            self._copy(self.layout.states[entry.inputs[0]].last, self.layout[entry], entry)
        elif is_view(entry) and owner(self.layout[entry]) is owner(self.layout[entry.inputs[0]]):
            self._wait_for_sources(entry)
        elif not self._natively(entry):
            self._in_numpy(entry)

    def plan_loop(self, loop: Loop, body: list[Entry]) -> None:
        states = {entry: self.layout.states[entry] for entry in body if entry.op is carried}
        self._backward = body[-1].backward
        for state, places in states.items():
            self.copy(state.inputs[0], places.first)
        for product in filter(is_product, body):
            if not product.inputs[1].loop:
                self.pack(product.inputs[1], reused=True)
        before = self.finish()

        for state, places in states.items():  # All registers are read before any is written.
            if places.register is not None:
                self._copy(places.register, self.layout[state], state)
        destinations: dict[Entry, list[Array]] = defaultdict(list)
        for entry, place in self.layout.destinations[loop]:
            destinations[entry].append(place)
        for entry in [*(x for x in destinations if not x.loop), *body]:
            if entry.loop and entry.op is not carried:
                self.plan(entry)
            for place in destinations.get(entry, ()):
                self.copy(entry, place)
        repeated = Repeated(loop, self.finish())

        while self._rows_to_copy:
            source, out = self._rows_to_copy.pop()
            self._copy(at_all_steps(source, loop.steps), at_all_steps(out, loop.steps))
        self.tasks = [*before, *self.finish(), repeated]

    def finish(self) -> list[Task]:
        self._close()
        tasks, self.tasks = self.tasks, []
        return tasks

    def copy(self, entry: Entry, out: Array) -> bool:
        """Bring a value to `out`. False if it is there already."""
        if same_place(self.layout[entry], out):
            return False
        if entry.op is row and step_of(out) and entry.size <= _SHORT_ROW:
            self._rows_to_copy.append((self.layout[entry], out))
            return False
        self._copy(entry, out)
        return True

    def _copy(self, source: Entry | Array, out: Array, entry: Entry | None = None) -> None:
        place = self._place(source)
        if _is_transposing(place, out):
            fields = [*place.T.shape, Operand.whole(place), place.strides[1]]
            fields += [Operand.whole(out, written=True), out.strides[0]]
            self._emit(Instruction(code.TRANSPOSE, out.itemsize, self._backward, [fields]))
        elif out.size and not self._assign(identity, [source], out, entry):
            self._emit(InNumPy(np.copyto, [out, place]))

    def _wait_for_sources(self, entry: Entry) -> None:
        if any(x in self._made or x in self._unfinished for x in entry.sources):
            self._unfinished.add(entry)

    def _natively(self, entry: Entry) -> bool:
        op, out = entry.op, self.layout[entry]
        assert op
        if not all(x.size for x in entry.sources) or None in entry.inputs:
            return False
        if op in code.ELEMENTWISE or op in (where, astype):
            return self._assign(identity if op is astype else op, entry.inputs, out, entry)
        if op in code.REDUCTIONS:
            return self._reduce(entry, out)
        if op in JOINS and len(entry.sources) == len(entry.inputs):
            copied = list(map(self.copy, entry.inputs, slots(entry, out)))
            if any(copied):
                self._unfinished.add(entry)
            self._wait_for_sources(entry)
            return True
        if op is logic.require and entry.dtype == bool and not self.users[entry]:
            ok = self._contiguous(entry.inputs[0])
            self._emit(Instruction(code.REQUIRE, 0, entry.backward, [[Operand.whole(ok), ok.size]]))
            return True
        if entry.dtype.kind != "f":
            return False
        if is_view(entry) and (target := reshaped(out, entry.inputs[0].shape)) is not None:
            self.copy(entry.inputs[0], target)  # a reshape that no strides can express
            self._unfinished.add(entry)
            return True
        if is_product(entry):
            return self._product(entry, out)
        if op is getitem and set(map(str, entry.options["pattern"])) == {ARRAY}:
            table, *indices = entry.inputs
            return self._move_rows(
                code.GATHER, entry.options["pattern"], indices, self._contiguous(table), out
            )
        return op is scatter and self._scatter(entry, out)

    def _in_numpy(self, entry: Entry) -> None:
        forward, options = checked_forward(entry), entry.options

        def compute(out: Array, *args: Any) -> None:
            out[...] = forward(*args, **options)

        self._emit(InNumPy(compute, [self._place(x) for x in (entry, *entry.inputs)]))

    def _place(self, x: Any) -> Any:
        return self.layout[x] if type(x) is Entry else x

    def _emit(self, task: Task) -> None:
        self._close()
        self.tasks.append(task)

    def _close(self) -> None:
        for entry, assignment in self._made.items():
            assignment.kept = not all(
                user in self._made or user in self._reduced for user in self.users[entry]
            )
        if self._chain:
            self.tasks.append(self._chain)
        self._chain, self._made, self._reduced, self._unfinished = None, {}, set(), set()

    def _assign(
        self, op: Primitive, inputs: Sequence[Any], out: Array, entry: Entry | None = None
    ) -> bool:
        """Add to the open chain, or start another. False if a chain's floats would not be exact."""
        dtypes = _working_dtypes(op, inputs, out.dtype)
        if not dtypes:
            return False
        shape = inputs[0].shape if op in code.REDUCTIONS else out.shape
        shape, chain = tuple(n for n in shape if n != 1), self._chain
        if (
            not chain
            or (chain.shape, chain.backward) != (shape, self._backward)
            or chain.dtype not in dtypes
            or len(chain.assignments) >= code.MAX_CHAIN
            or any(x in self._unfinished for x in inputs if type(x) is Entry)
        ):
            self._close()
            chain = self._chain = Chain(shape, dtypes[0], self._backward)
        chain.assignments.append(Assignment(op, [self._place(x) for x in inputs], out))
        if entry and op not in code.REDUCTIONS and out.dtype in (chain.dtype, bool):
            self._made[entry] = chain.assignments[-1]
        elif entry:
            self._unfinished.add(entry)
        return True

    def _reduce(self, entry: Entry, out: Array) -> bool:
        assert entry.op
        x, axis = entry.inputs[0], entry.options["axis"]
        if x.dtype != entry.dtype or x.dtype.kind != "f":
            return False
        sums_rows = entry.op is reductions.sum and axis in (0, (0,)) and len(x.shape) == 2
        if sums_rows and self._sum_rows(x, out):
            return True
        if any(owner(out) is owner(places.last) for places in self.layout.states.values()):
            self._close()  # The open chain may still read the old state that lies there.
        if x.shape and not entry.options["keepdims"]:
            out = np.expand_dims(out, tuple(range(len(x.shape))) if axis is None else axis)
        start = Assignment(identity, [code.REDUCTIONS[entry.op][2]], out)
        filling = Chain(out.squeeze().shape, out.dtype, entry.backward, [start])
        self.tasks.append(filling)  # ahead of the open chain
        is_native = self._assign(entry.op, [x], out, entry)
        if is_native:
            self._reduced.add(entry)
        return is_native

    def _sum_rows(self, x: Entry, out: Array) -> bool:
        """The sum of a matrix's rows is a row of ones times the matrix, and products are quick."""
        matrix, total = self.layout[x], reshaped(out, (1, out.size))
        if len(matrix) < _MANY_ROWS or total is None:
            return False
        if not has_adjacent_rows(matrix) or not has_adjacent_rows(total):
            return False
        if x.dtype not in self._ones:
            self._ones[x.dtype] = new_place((), x.dtype)
            self._assign(identity, [1.0], self._ones[x.dtype])
        ones = np.broadcast_to(self._ones[x.dtype], (1, len(matrix)))
        self._emit(Product(ones, matrix, total, self._backward))
        return True

    def _contiguous(self, entry: Entry, dtype: Any = None) -> Array:
        place = self.layout[entry]
        if place.flags.c_contiguous and dtype in (None, place.dtype):
            return place
        copied = new_place(entry.shape, dtype or entry.dtype)
        self.copy(entry, copied)
        return copied

    def pack(self, entry: Entry, *, reused: bool = False) -> Array:
        """A product's right operand, copied once for all steps if its rows are hard to read."""
        place = self.layout[entry]
        if entry not in self._packed and entry.size:
            is_misaligned = reused and place.strides[0] != row_pitch(place.shape, place.dtype)
            if not has_adjacent_rows(place) or (is_misaligned and place.size >= 4096):
                self._packed[entry] = new_place(entry.shape, entry.dtype, padded=True)
                self.copy(entry, self._packed[entry])
        return self._packed.get(entry, place)

    def _product(self, entry: Entry, c: Array) -> bool:
        left, right = entry.inputs
        a = self.layout[left]
        (m, k), n = a.shape, c.shape[1]
        transposing_saves = _tiles(n, m, c) * k + c.size / 2 < _tiles(m, n, c) * k
        if m * n * k >= _HUGE_PRODUCT:
            self._emit(InNumPy(np.matmul, [a, self.layout[right], c]))
        elif a.strides[0] == a.itemsize and transposing_saves:  # It uses (A B)ᵀ = Bᵀ Aᵀ.
            transposed = new_place((n, m), c.dtype, padded=True)
            self._emit(Product(self.layout[right].T, a.T, transposed, entry.backward))
            self._copy(transposed.T, c, entry)
        else:
            self._emit(
                Product(a, self.pack(right, reused=len(self.users[right]) > 2), c, entry.backward)
            )
        return True

    def _move_rows(
        self, kind: int, pattern: Pattern, indices: Sequence[Any], table: Array, rows: Array
    ) -> bool:
        """`table[index]`, or `table[np.arange(n), index]`, which is one element from each row."""
        index = indices[-1] if indices else None
        if type(index) is not Entry or index.dtype.kind not in "iu" or index.dtype == np.uint64:
            return False
        if pattern == (ARRAY,):
            matrix, shift = reshaped(table, (len(table), -1)), 0
        elif pattern == (ARRAY, ARRAY) and table.ndim == 2 and _counts_rows(indices, len(table)):
            matrix, shift = table[0, :, None], table.strides[0]
        else:
            return False
        flat = reshaped(rows, (index.size, -1))
        if matrix is None or flat is None:
            return False
        if not (has_adjacent_rows(matrix) and has_adjacent_rows(flat)):
            return False
        fields = [index.size, Operand.whole(self._contiguous(index, np.dtype(np.int64)))]
        fields += [Operand.whole(table, written=kind == code.SCATTER), *matrix.shape]
        fields += [matrix.strides[0], Operand.whole(flat, written=kind == code.GATHER)]
        fields += [flat.strides[0], shift]
        self._emit(Instruction(kind, table.itemsize, self._backward, [fields]))
        return True

    def _scatter(self, entry: Entry, out: Array) -> bool:
        parts = sparse_gradients_in(entry.inputs, entry.options["patterns"])
        if any(part.gradient.dtype != entry.dtype for part in parts):
            return False
        starts_whole = parts[0].pattern == ()
        self._assign(identity, [parts.pop(0).gradient if starts_whole else 0.0], out)
        for gradient, pattern, indices in parts:
            self._close()  # The parts may overlap.
            if indices:
                if not self._move_rows(
                    code.SCATTER, pattern, indices, out, self._contiguous(gradient)
                ):
                    return False
                continue
            part = part_of(out, pattern)
            if owner(part) is not owner(out):
                return False
            self._assign(add, [part, gradient], part)
        self._close()
        return True


def _is_transposing(source: Array, out: Array) -> bool:
    """Whether a copy reads the columns of a matrix of floats, and writes them as rows."""
    if source.ndim != 2 or source.shape != out.shape or min(out.shape) < 2:
        return False
    is_same_float = source.dtype == out.dtype and out.dtype.kind == "f"
    return is_same_float and source.strides[0] == out.strides[1] == out.itemsize


def _counts_rows(indices: Sequence[Any], rows: int) -> bool:
    """Whether the first of two indices is `np.arange(rows)`, and the second has its shape."""
    first, second = indices
    if type(first) is not Entry or not first.constant or first.dtype.kind not in "iu":
        return False
    return second.shape == (rows,) and np.array_equal(first.example, np.arange(rows))


def _tiles(rows: int, columns: int, like: Array) -> float:
    """The cost of one term of a product, in units of copying one element to its transpose."""
    return rows * ceil(columns * like.itemsize / code.LINE) / 2


def _working_dtypes(op: Primitive, inputs: Sequence[Any], result: DType) -> tuple[DType, ...]:
    """The float dtypes in which a chain gives exactly NumPy's answer. There may be none."""
    if op is where:
        condition, *inputs = inputs
        if not hasattr(condition, "dtype") or condition.dtype.kind != "b":
            return ()
    dtypes = [x.dtype for x in inputs if hasattr(x, "dtype")]
    if any(dtype not in code.DTYPES for dtype in dtypes):
        return ()
    if result.kind == "f":
        return (FLOAT64,) if op is identity and FLOAT64 in dtypes else (result,)
    if result.kind != "b":
        return ()
    if op in (logic.less, logic.less_equal, logic.equal, logic.not_equal):
        if all(map(_may_be_huge_integer, inputs)):
            return ()
        common = np.result_type(*[getattr(x, "dtype", x) for x in inputs])
        return (FLOAT32,) if common == FLOAT32 else (FLOAT64,)
    is_logical = op in (logic.bitwise_and, logic.bitwise_or, logic.invert, identity, where)
    if is_logical and all(dtype.kind == "b" for dtype in dtypes):
        return FLOAT32, FLOAT64
    return ()


def _may_be_huge_integer(x: Any) -> bool:
    """Integers past 2⁵³ round as floats, which can change how two of them compare."""
    if type(x) is not Entry:
        return type(x) is int and abs(x) >= 2**53
    if x.dtype.kind not in "iu":
        return False
    return not x.constant or bool(np.abs(np.asarray(x.example, float)).max() >= 2**53)
