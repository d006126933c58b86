"""A tape, ready to run in the machine. At lesson size every microsecond of a call counts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from tinygrad_rnn.compiler.native import instructions as code
from tinygrad_rnn.compiler.native import machine, threads
from tinygrad_rnn.compiler.native.assembly import Assembly, View
from tinygrad_rnn.compiler.native.fusing import order_for_fusing
from tinygrad_rnn.compiler.native.layout import Layout
from tinygrad_rnn.compiler.native.memory import Block, Prepared, Workspace
from tinygrad_rnn.compiler.native.places import address, new_place
from tinygrad_rnn.compiler.native.planning import Planner
from tinygrad_rnn.compiler.native.tasks import Task
from tinygrad_rnn.compiler.patterns import is_product
from tinygrad_rnn.compiler.tape import Entry, Tape
from tinygrad_rnn.engine.details.updates import stored_grad
from tinygrad_rnn.engine.graph import Array, Value, freeze


class NativeProgram:
    def __init__(self, tape: Tape, workspace: Workspace) -> None:
        order_for_fusing(tape)
        self.workspace = workspace
        updated = {t: entry for (t, field), entry in tape.writes.items() if field == "data"}
        unchanged = [t for t, field in tape.reads if field == "data" and t not in updated]
        grads = [entry for (_, field), entry in tape.writes.items() if field == "grad"]
        self.fixed, self.updated = workspace.weights(unchanged), workspace.weights(list(updated))
        self.grads = Block(grads)
        blocks = [
            block.new_place() for block in (self.fixed, self.updated, self.updated, self.grads)
        ]
        fixed_values, old_values, new_values, new_grads = blocks

        # Give the inputs and the outputs their places.
        constants = [entry for entry in tape.entries if entry.constant]
        grads_read = {t: entry for (t, field), entry in tape.reads.items() if field == "grad"}
        copied_in = [*tape.arguments, *grads_read.values()]
        given = {entry: new_place(entry.shape, entry.dtype) for entry in copied_in + constants}
        for weights, block in ((self.fixed, fixed_values), (self.updated, old_values)):
            for tensor, place in zip(weights.tensors, weights.unpack(block), strict=True):
                if (tensor, "data") in tape.reads:
                    given[tape.reads[tensor, "data"]] = place
        outputs = [*updated.values(), *grads]
        places = [*self.updated.unpack(new_values), *self.grads.unpack(new_grads)]
        stored = list(zip(outputs, places, strict=True))
        results = [new_place(entry.shape, entry.dtype) for entry in tape.results]
        returned = list(zip(tape.results, results, strict=True))
        layout = Layout(tape, given, stored + returned)

        # Assemble the tasks, and find those places in the real memory.
        sections = _plan(tape, layout, stored, returned)
        inputs = [given[entry] for entry in copied_in]
        assembly = Assembly(
            sections,
            lasting=inputs + results,
            constants=[(given[entry], entry.example) for entry in constants],
            blocks=blocks,
        )
        self.inputs, self.results = ([assembly.view(x) for x in xs] for xs in (inputs, results))
        self.with_grad = list(grads_read)
        self.constants = assembly.constants
        self.helpers, self.calls = assembly.helpers, assembly.calls
        self.words, self.relocations = assembly.words, assembly.relocations
        self.preparation, self.start = (address(self.words) + 8 * i for i in assembly.starts)
        self._relocations = address(self.relocations)
        workspace.reserve(assembly.scratch_size)

    def run(self, arguments: Sequence[Value]) -> Any:
        if self.helpers:
            threads.wake(self.helpers)
        updated, fixed = self.updated, self.fixed.current()
        program, weights, scratch, inputs, results = self.workspace.prepared
        if program is not self or weights is not fixed:
            program, weights, scratch, inputs, results = self._prepare(fixed)
        if self.with_grad:
            arguments = [*arguments, *map(stored_grad, self.with_grad)]
        for i, place in enumerate(inputs):
            place[...] = arguments[i]

        new_values, new_grads = updated.new(), self.grads.new()
        regions = scratch, self.constants, fixed[0], updated.current()[0], new_values, new_grads
        if at := machine.run(self.start, threads.MAILBOXES, self._relocations, regions):
            self._go_on(at, regions)

        values = updated.unpack(freeze(new_values))
        updated.held = new_values, values
        return list(map(ndarray.copy, results)), values, self.grads.unpack(new_grads)

    def _prepare(self, fixed: tuple[Array, Any]) -> Prepared:
        """Take the scratch over from the last program, and do the work on the fixed weights."""
        scratch = self.workspace.take_scratch()
        regions = (scratch, self.constants, fixed[0]) * 2  # That work uses none of the other three.
        if self.start > self.preparation + 8 * code.HEADER:
            at = machine.run(self.preparation, threads.MAILBOXES, self._relocations, regions)
            self._go_on(at, regions)
        views = self.workspace.views.get(self)
        if not views:
            views = [[x.of(regions) for x in xs] for xs in (self.inputs, self.results)]
            self.workspace.views[self] = views
        self.workspace.prepared = self, fixed, scratch, views[0], views[1]
        return self.workspace.prepared

    def _go_on(self, at: int, regions: tuple[Array, ...]) -> None:
        """The machine stops at each CALL, and goes on after Python has done that work."""
        while at > 0:
            index = (at - self.preparation) // 8
            _, length, _, _, number, t = self.words[index : index + code.HEADER + 2].tolist()
            function, arguments = self.calls[number]
            function(*[x.of(regions, t) if type(x) is View else x for x in arguments])
            at = machine.run(at + length, threads.MAILBOXES, self._relocations, regions)
        if at == code.FAILED:
            raise ValueError("a check or an index failed during a replay")


def _plan(
    tape: Tape,
    layout: Layout,
    stored: list[tuple[Entry, Array]],
    returned: list[tuple[Entry, Array]],
) -> tuple[list[Task], list[Task]]:
    """The tasks that need only the weights, and so may be skipped next time, and all the others."""
    planner = Planner(tape, layout)
    # What is stored goes to a new block at every call, so a tape that stores can skip nothing.
    fixed = set() if stored else tape.independent_of_arguments()
    for entry in tape.entries:
        if entry in fixed:
            planner.plan(entry)
    for entry in filter(is_product, tape.entries):
        if entry.inputs[1] in fixed:
            planner.pack(entry.inputs[1], reused=True)
    preparation = planner.finish()

    for loop, entries in tape.sections():
        if loop:
            planner.plan_loop(loop, entries)
            continue
        for entry in entries:
            if entry not in fixed:
                planner.plan(entry)
    for entry, place in stored + returned:
        planner.copy(entry, place)
    return preparation, planner.finish()
