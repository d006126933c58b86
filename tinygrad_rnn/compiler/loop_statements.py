"""A loop of the tape as a Python `for` loop, with the variables that a person would use.

A part of the state is one variable, which each step assigns anew. A value that is needed after the
loop is an element of an array, such as `f[t]`. A gradient that adds up is written with `+=`.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from tinygrad_rnn.compiler.definitions import literal
from tinygrad_rnn.compiler.tape import Entry, Loop, carried, final, row, running_sum, stacked

if TYPE_CHECKING:
    from tinygrad_rnn.compiler.numpy_program import Body

INDENT = "    "


def _starts_from_zeros(state: Entry) -> bool:
    return state.op is carried and state.sources[0].is_zeros


class LoopStatements:
    def __init__(self, body: Body, loop: Loop, entries: list[Entry]) -> None:
        self.body, self.loop, self.entries = body, loop, entries
        self.text, self.users = body.text, body.users
        self.states = [entry for entry in entries if entry.op is carried]
        self.by_next = {state.next: state for state in self.states}
        self.variables: dict[str, str] = {}  # By the name that was wished for.
        self.holders: dict[str, Entry] = {}  # What each of those variables holds now.
        self.saved_in: dict[Entry, str] = {}  # Such as `f[t]`.
        self.new_arrays: dict[str, list[str]] = defaultdict(list)  # Names, by their expression.
        self.visited: set[Entry] = set()

    def lines(self) -> list[str]:
        body, steps = self.body, self.loop.steps
        before = []
        if steps not in body.lengths:
            body.lengths[steps] = body.names.new("T")
            before.append(f"{body.lengths[steps]} = {steps}")
        body.time = body.time or body.names.new("t")
        for state in self.states:
            before += self._first_value(state)
        self._make_arrays_for_saving()
        for array, names in self.new_arrays.items():
            if len(names) == 1:
                before.append(f"{names[0]} = {array}")
            else:
                before.append(f"{', '.join(names)} = [{array} for _ in range({len(names)})]")

        times = f"range({body.lengths[steps]})"
        if self.loop.reverse:
            times = f"reversed({times})"
        inside = [line for entry in self.entries for line in self._statements(entry)]
        inside += self._last_assignment()
        return [*before, f"for {body.time} in {times}:", *(INDENT + x for x in inside or ["pass"])]

    def _first_value(self, state: Entry) -> list[str]:
        (first,) = state.inputs
        wish = state.name or "state"
        if _starts_from_zeros(state):
            value = _new_array("zeros", [str(n) for n in state.shape], state)
        elif first in self.text:
            value = self.text[first]
        else:
            value = self.body.name_for(first.example, "")
        is_local = first.op or first in self.body.tape.arguments
        if value == wish and is_local and self.users[first] == [state]:
            name = value
        else:
            name = self.body.names.new(wish)
        self.text[state] = self.variables[wish] = name
        self.holders[name] = state
        for user in self.users[state]:
            if user and user.op is final:
                self.text[user] = name
        if _starts_from_zeros(state):
            self.new_arrays[value].append(name)
        elif name != value:
            return [f"{name} = {value}"]
        return []

    def _make_arrays_for_saving(self) -> None:
        for entry in self.entries:
            for stack in self.users[entry]:
                if stack and stack.op is stacked:
                    name = self.text[stack] = self.body.names.new(stack.name or self._plural(entry))
                    self.saved_in[entry] = f"{name}[{self.body.time}]"
                    shape = [self.body.lengths[self.loop.steps], *map(str, entry.shape)]
                    self.new_arrays[_new_array("empty", shape, entry)].append(name)

    def _plural(self, entry: Entry) -> str:
        """A name for the array of an entry's values at all steps."""
        if entry.op is carried:
            return f"{self.text[entry]}_prev"
        return self._wish(entry) + ("s" if entry in self.by_next else "")

    def _wish(self, entry: Entry) -> str:
        """Its name, or else one such as `tanh_c` or `delta_f`, after what it is computed from."""
        if entry.name:
            return entry.name
        if entry in self.by_next:
            return self.by_next[entry].name or "state"
        source = entry
        while source.sources and not source.name and source.op is not row:
            source = source.sources[0]
        if entry.backward:
            is_gradient = source.name and source.name.startswith("d_")
            return f"delta_{source.name[2:]}" if source.name and is_gradient else "delta"
        if entry.op and entry.inputs == (source,) and source.name:
            return f"{entry.op.name}_{source.name}"
        return "v"

    def _statements(self, entry: Entry) -> list[str]:
        self.visited.add(entry)
        state = self.by_next.get(entry)
        if entry.op is row:
            self.text[entry] = f"{self.body.operand(entry.inputs[0])}[{self.body.time}]"
        elif state and _starts_from_zeros(state) and (term := running_sum(state, self.users)):
            self.text[entry] = self.text[state]
            return [f"{self.text[state]} += {self.text[term]}"]
        lines = []
        if entry.op is not row and entry.op is not carried:
            lines = self.body.statements_for(entry, self._variable_for)
        if entry in self.saved_in and self.text[entry] != self.saved_in[entry]:
            lines.append(f"{self.saved_in[entry]} = {self.text[entry]}")
        return lines

    def _variable_for(self, entry: Entry) -> str:
        if entry in self.saved_in and entry not in self.by_next:
            return self.saved_in[entry]
        wish = self._wish(entry)
        name = self.variables.get(wish)
        # A scatter fills its variable with zeros before it reads its inputs.
        if not name or self._is_still_needed(self.holders[name]) or "patterns" in entry.options:
            name = self.body.names.new(wish)
        self.variables[wish], self.holders[name] = name, entry
        return name

    def _is_still_needed(self, entry: Entry) -> bool:
        """Whether a line that is not yet written reads it, so that its variable must keep it."""
        for user in self.users[entry]:
            if user is None:
                return True
            if user.ends_loop:
                if user.op is stacked and entry not in self.visited:
                    return True
            elif user not in self.visited or (
                user in self.body.inlined and self._is_still_needed(user)
            ):
                return True
        return False

    def _last_assignment(self) -> list[str]:
        """Give the state's variables the values that they do not hold already, all at once."""
        pairs = [(self.text[x], self.text[x.next]) for x in self.states if x.next]
        pairs = [(name, value) for name, value in pairs if name != value]
        if not pairs:
            return []
        names, values = zip(*pairs, strict=True)
        return [f"{', '.join(names)} = {', '.join(values)}"]


def _new_array(function: str, lengths: list[str], like: Entry) -> str:
    shape = lengths[0] if len(lengths) == 1 else f"({', '.join(lengths)})"
    dtype = "" if like.dtype == float else f", {literal(like.dtype)}"
    return f"np.{function}({shape}{dtype})"
