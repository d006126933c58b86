"""The tape as Python statements on NumPy arrays, which is how it replays without Numba."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.definitions import Names, expression_of, literal
from tinygrad_rnn.compiler.loop_statements import LoopStatements
from tinygrad_rnn.compiler.tape import LOOP_OPS, Entry, Tape, carried, is_built_in
from tinygrad_rnn.engine.details.results import as_result
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.ops import elementwise, indexing, products, shapes
from tinygrad_rnn.engine.primitive import Primitive

_MAX_INLINED = 60  # In characters.
_LARGE = 1024  # In elements. An array of this size is freed as soon as it can be.
_NUMPY_DEFAULTS = {"axis": None, "keepdims": False}


def _operand(text: str) -> str:
    """`text`, in brackets unless it is a bare name or number. `ast` drops the needless ones."""
    return text if text.replace(".", "").isalnum() or text.isidentifier() else f"({text})"


@cache
def _template(op: Primitive) -> str | None:
    """An op's own single line as a format string, such as `np.tanh({x})`."""
    expression = expression_of(op) if is_built_in(op) else None
    if not expression:
        return None
    names = "|".join([*(p.name for p in op.signature.inputs), *op.signature.settings, "parts"])
    return re.sub(rf"(?<![\w.])({names})\b(?!=)", r"{\1}", ast.unparse(expression))


class Body:
    """Writes a tape's statements. A value that is unnamed and read once goes inside its reader."""

    def __init__(self, tape: Tape, names: Names, name_for: Callable[[Any, str], str]) -> None:
        self.tape, self.names, self.name_for = tape, names, name_for
        self.text: dict[Entry, str] = {}
        self.users, self.effects = tape.users(), set(tape.effects)
        self.inlined: set[Entry] = set()
        self.lengths: dict[int, str] = {}  # The variable for each number of steps, such as T.
        self.time = ""  # The loops' variable.
        self._totals = self._running_totals()

    def paragraphs(self) -> list[tuple[Entry, list[str]]]:
        """The lines for each entry outside the loops, and for each loop with its last entry."""
        found = []
        for loop, entries in self.tape.sections():
            if loop:
                found.append((entries[-1], LoopStatements(self, loop, entries).lines()))
                continue
            for entry in entries:
                if entry.constant:
                    self._name_constant(entry)
                elif entry.op and not entry.ends_loop:
                    found.append((entry, self.statements_for(entry, self._variable_for)))
        return found

    def statements_for(self, entry: Entry, variable_for: Callable[[Entry], str]) -> list[str]:
        if entry.op is indexing.scatter:
            self.text[entry] = variable_for(entry)
            return self._scatter(entry)
        call = self._call(entry)
        if entry not in self._totals and self._goes_inside(entry, call):
            self.text[entry] = call
            self.inlined.add(entry)
            return []
        if not self.users[entry]:
            return [call]
        self.text[entry] = variable_for(entry)
        return [f"{self.text[entry]} = {call}"]

    def operand(self, entry: Entry) -> str:
        return _operand(self.text[entry])

    def _name_constant(self, entry: Entry) -> None:
        """One that only starts a loop's state needs no name, as the state has one."""
        if not all(user and user.op is carried for user in self.users[entry]):
            self.text[entry] = self.name_for(entry.example, entry.name or "")

    def _variable_for(self, entry: Entry) -> str:
        return self._totals.get(entry) or self._new_name(entry)

    def _goes_inside(self, entry: Entry, call: str) -> bool:
        if entry.name or entry in self.effects:
            return False
        if entry.op in (shapes.transpose, indexing.getitem) and not any(
            x.op for x in entry.sources
        ):
            return len(entry.inputs) == 1  # `W.T` and `xs[0]` are as short as any name.
        (reader, *others) = self.users[entry]
        if others or reader is None or reader.op in LOOP_OPS:
            return False
        return (reader.step, reader.loop) == (entry.step, entry.loop) and len(call) <= _MAX_INLINED

    def _new_name(self, entry: Entry) -> str:
        stem = "delta" if entry.backward else "v"
        step = "" if entry.step is None else entry.step
        return self.names.new(entry.name or f"{stem}{step}")

    def _running_totals(self) -> dict[Entry, str]:
        """One variable for a gradient that adds up over the steps, as a person would write it."""
        totals: dict[Entry, str] = {}
        for entry in reversed(self.tape.entries):
            is_total = entry.name or entry in totals
            if is_total and self._adds_to_earlier_step(entry):
                totals[entry] = totals.get(entry) or self._new_name(entry)
                totals[entry.inputs[0]] = totals[entry]
        return totals

    def _adds_to_earlier_step(self, entry: Entry) -> bool:
        """Whether it is `total + term`, where nothing else reads the total so far."""
        if entry.op is not elementwise.add or not entry.backward or entry.loop:
            return False
        so_far = entry.inputs[0]
        if (
            type(so_far) is not Entry
            or so_far.op in (None, indexing.scatter, *LOOP_OPS)
            or so_far.name
        ):
            return False
        return so_far.step != entry.step and len(self.users[so_far]) == 1

    def _expression_of(self, x: Any, wish: str = "setting") -> str:
        if type(x) is Entry:
            return self.text[x]
        text = None if isinstance(x, np.ndarray) else literal(x)
        return text or self.name_for(x, wish)

    def _index(self, pattern: indexing.Pattern, indices: Sequence[Entry]) -> str:
        def part(p: Any) -> str:
            if not isinstance(p, slice):
                return "..." if p is ... else self._expression_of(p)
            bounds = ["" if b is None else str(b) for b in (p.start, p.stop, p.step)]
            return ":".join(bounds).removesuffix(":")

        return f"[{', '.join(map(part, indexing.fill(pattern, indices))) or '()'}]"

    def _scatter(self, entry: Entry) -> list[str]:
        name = self.text[entry]
        lines = [f"{name} = np.zeros({entry.shape}, {literal(entry.dtype)})"]
        for gradient, pattern, indices in indexing.sparse_gradients_in(
            entry.inputs, entry.options["patterns"]
        ):
            index, added = self._index(pattern, indices), self._expression_of(gradient)
            if indices:  # An index may repeat, and `+=` would count it once.
                lines.append(f"np.add.at({name}, np.s_{index}, {added})")
            else:
                lines.append(f"{name}{index} += {added}")
        return lines

    def _call(self, entry: Entry) -> str:
        op, options = entry.op, entry.options
        assert op
        args = [self._expression_of(x) for x in entry.inputs]
        if op is indexing.getitem:
            return _operand(args[0]) + self._index(options["pattern"], entry.inputs[1:])
        if entry.is_transpose:
            return f"{_operand(args[0])}.T"
        if op is shapes.reshape:
            return f"{_operand(args[0])}.reshape({', '.join(map(str, entry.shape)) or '()'})"
        if op is products.outer:
            return f"np.outer({', '.join(args)})"
        settings = {key: self._expression_of(setting, key) for key, setting in options.items()}
        if template := _template(op):
            values = {
                p.name: _operand(arg) for p, arg in zip(op.signature.inputs, args, strict=False)
            }
            for name, default in _NUMPY_DEFAULTS.items():
                if options.get(name, ...) is default:
                    template = template.replace(f", {name}={{{name}}}", "")
            return template.format(parts=f"[{', '.join(args)}]", **values, **settings)
        args += [
            f"{k}={text}"
            for k, text in settings.items()
            if options[k] is not op.signature.defaults.get(k, ...)
        ]
        return f"{self.name_for(entry, op.name)}({', '.join(args)})"


def checked_forward(entry: Entry) -> Callable[..., Any]:
    """An op's forward function. A user's is held to its recorded shape and dtype."""
    op, expected = entry.op, (entry.shape, entry.dtype)
    assert op

    def forward(*args: Any, **options: Any) -> Array:
        given = [np.array(x) if isinstance(x, np.ndarray | np.generic) else x for x in args]
        result = as_result(op.forward(*given, **options))
        if (result.shape, result.dtype) != expected:
            raise ValueError(
                f"{op.name} gave shape {result.shape} of {result.dtype}, but was recorded with "
                f"{expected[0]} of {expected[1]}. Under tg.jit, shapes cannot depend on values."
            )
        return result

    return op.forward if is_built_in(op) else forward


def runnable(tape: Tape) -> Callable[..., Sequence[Array]]:
    """A function from the tape's arguments and reads to its outputs."""
    names = Names()
    namespace: dict[str, Any] = {"np": np}

    def name_for(x: Any, wish: str) -> str:
        name = names.new(wish or "constant")
        namespace[name] = checked_forward(x) if type(x) is Entry else x
        return name

    body = Body(tape, names, name_for)
    inputs = [*tape.arguments, *tape.reads.values()]
    body.text = {entry: names.new("given") for entry in inputs}
    header = f"def {(main := names.new('replay'))}({', '.join(body.text.values())}):"
    paragraphs = [lines for _, lines in body.paragraphs()]
    paragraphs.append([f"return [{', '.join(body.text[entry] for entry in tape.outputs)}]"])
    large = {body.text[x] for x in tape.entries if x.op and not x.loop and x.size >= _LARGE}
    lines = _freeing(large, paragraphs)
    exec("\n    ".join([header, *lines]), namespace)
    return namespace[main]  # type: ignore[no-any-return]


def _freeing(variables: set[str], paragraphs: list[list[str]]) -> list[str]:
    """The lines, with a `del` for each of these variables after the last paragraph that has it."""
    needed_later: set[str] = set()
    backwards: list[str] = []
    for paragraph in reversed(paragraphs):
        last_used = variables.intersection(re.findall(r"\w+", " ".join(paragraph))) - needed_later
        if last_used and backwards:
            backwards.append(f"del {', '.join(sorted(last_used))}")
        needed_later |= last_used
        backwards += reversed(paragraph)
    return backwards[::-1]
