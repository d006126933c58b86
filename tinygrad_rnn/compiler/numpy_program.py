"""The tape as a Python function on NumPy arrays: to read, and to replay without Numba."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.definitions import Definitions, Names, expression_of, literal
from tinygrad_rnn.compiler.tape import Entry, Tape, is_built_in
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.ops import elementwise, products, shapes
from tinygrad_rnn.engine.primitive import Primitive
from tinygrad_rnn.engine.trees import map_leaves

_LONGEST_INLINED = 60  # characters


class _Code(str):
    """Text that shows as itself inside a printed tuple or dict."""

    __repr__ = str.__str__


def _operand(text: str) -> str:
    """`text`, in brackets unless it is a bare name or number. `ast` drops the needless ones."""
    return text if text.replace(".", "").isalnum() or text.isidentifier() else f"({text})"


@cache
def _template(op: Primitive) -> str | None:
    """An op's own single line as a format string, such as `np.tanh({x})`."""
    expression = expression_of(op) if is_built_in(op) else None
    names = "|".join([*(p.name for p in op.values), *op.settings, "parts"])
    return expression and re.sub(rf"(?<![\w.])({names})\b(?!=)", r"{\1}", ast.unparse(expression))


class _Body:
    """Writes a tape's statements. A value that is unnamed and read once goes inside its reader."""

    def __init__(self, tape: Tape, names: Names, name_for: Callable[[Any, str], str]) -> None:
        self.tape, self.names, self.name_for = tape, names, name_for
        self.text: dict[Entry, str] = {}
        self.users = tape.users()

    def statements(self) -> list[tuple[Entry, str]]:
        effects, lines = set(self.tape.effects), []
        totals = self._running_totals()
        for entry in self.tape.entries:
            if entry.constant:
                self.text[entry] = self._constant(entry)
            if not entry.op:
                continue
            first, *more = (
                self._scatter(entry) if entry.op is shapes.scatter else [self._call(entry)]
            )
            users = self.users[entry]
            nearby = len(users) == 1 and users[0] and users[0].step == entry.step
            anonymous = not (entry.name or more or entry in effects or entry in totals)
            if anonymous and (
                (nearby and len(first) <= _LONGEST_INLINED)
                or first.endswith(".T")
                and len(first) < 20
            ):
                self.text[entry] = first
            elif not users:
                lines.append((entry, first))
            else:
                name = self.text[entry] = totals.get(entry) or self._new_name(entry)
                lines += [
                    (entry, f"{name} = {first}"),
                    *((entry, x.replace("@@", name)) for x in more),
                ]
        return lines

    def _new_name(self, entry: Entry) -> str:
        wish = entry.name or ("delta" if entry.backward else "v")
        numbered = entry.step is not None and not entry.name in self.shared
        return self.names.new(f"{wish}{entry.step}" if numbered else wish)

    def _running_totals(self) -> dict[Entry, str]:
        """One variable for a gradient that adds up over the steps, as a person would write it."""
        self.shared = {f"d_{e.name}" for e in self.tape.entries if e.step is None and e.name}
        self.shared -= {f"d_{e.name}" for e in self.tape.entries if e.step is not None}
        totals: dict[Entry, str] = {}
        for entry in reversed(self.tape.entries):
            if entry.op is elementwise.add and (entry in totals or (entry.backward and entry.name)):
                part = entry.inputs[0]
                if (
                    type(part) is Entry
                    and part.op
                    and not part.name
                    and len(self.users[part]) == 1
                    and part.step != entry.step
                ):
                    totals[part] = totals[entry] = totals.get(entry) or self._new_name(entry)
        return totals

    def _constant(self, entry: Entry) -> str:
        return self.name_for(entry.example, entry.name or "constant")

    def _value(self, x: Any, wish: str = "setting") -> str:
        if type(x) is Entry:
            return self.text[x]
        return (not isinstance(x, np.ndarray) and literal(x)) or self.name_for(x, wish)

    def _index(self, pattern: shapes.Pattern, indices: Sequence[Entry]) -> str:
        def part(p: Any) -> str:
            if not isinstance(p, slice):
                return "..." if p is ... else self._value(p)
            bounds = ["" if b is None else str(b) for b in (p.start, p.stop, p.step)]
            return ":".join(bounds).removesuffix(":")

        return f"[{', '.join(map(part, shapes.fill(pattern, indices))) or '()'}]"

    def _scatter(self, entry: Entry) -> list[str]:
        lines = [f"np.zeros({entry.shape}, {literal(entry.dtype)})"]
        for gradient, pattern, indices in shapes.pieces_in(entry.inputs, entry.options["patterns"]):
            index, added = self._index(pattern, indices), self._value(gradient)
            lines.append(
                f"np.add.at(@@, np.s_{index}, {added})" if indices else f"@@{index} += {added}"
            )
        return lines

    def _call(self, entry: Entry) -> str:
        op, options = entry.op, entry.options
        assert op
        args = [self._value(x) for x in entry.inputs]
        if op is shapes.getitem:
            return _operand(args[0]) + self._index(options["pattern"], entry.inputs[1:])
        if op is shapes.transpose and not options["axes"]:
            return f"{_operand(args[0])}.T"
        if op is shapes.reshape:
            return f"{_operand(args[0])}.reshape({', '.join(map(str, entry.shape)) or '()'})"
        if op is products.outer:
            return f"np.outer({', '.join(args)})"
        settings = {key: self._value(setting, key) for key, setting in options.items()}
        if template := _template(op):
            values = {p.name: _operand(arg) for p, arg in zip(op.values, args, strict=False)}
            text = template.format(parts=f"[{', '.join(args)}]", **values, **settings)
            return text.replace(", axis=None", "").replace(", keepdims=False", "")
        args += [
            f"{k}={text}"
            for k, text in settings.items()
            if options[k] is not op.defaults.get(k, ...)
        ]
        return f"{self.name_for(entry, op.name)}({', '.join(args)})"


def checked_forward(entry: Entry) -> Callable[..., Any]:
    """An op's forward function. A user's is held to the shape and dtype that it was recorded with."""
    op, expected = entry.op, (entry.shape, entry.dtype)
    assert op

    def forward(*args: Any, **options: Any) -> Array:
        given = [np.array(x) if isinstance(x, np.ndarray | np.generic) else x for x in args]
        result = np.array(op.forward(*given, **options))
        if (result.shape, result.dtype) != expected:
            raise ValueError(
                f"{op.name} gave shape {result.shape} of {result.dtype}, but was recorded with "
                f"{expected[0]} of {expected[1]}. Under tg.jit, shapes cannot depend on values."
            )
        return result

    return op.forward if is_built_in(op) and op.name != "opaque_rule" else forward


def runnable(tape: Tape) -> Callable[..., Sequence[Array]]:
    """A function from the tape's arguments and reads to its outputs."""
    names = Names()
    namespace: dict[str, Any] = {"np": np}

    def name_for(x: Any, wish: str) -> str:
        name = names.new(wish)
        namespace[name] = checked_forward(x) if type(x) is Entry else x
        return name

    body = _Body(tape, names, name_for)
    inputs = [*tape.arguments, *tape.reads.values()]
    body.text = {entry: names.new("given") for entry in inputs}
    header = f"def {(main := names.new('replay'))}({', '.join(body.text.values())}):"
    lines = [line for _, line in body.statements()]
    lines.append(f"return [{', '.join(body.text[entry] for entry in tape.outputs)}]")
    exec("\n    ".join([header, *lines]), namespace)
    return namespace[main]  # type: ignore[no-any-return]


def standalone(tape: Tape, title: str, parameters: dict[str, Any]) -> str:
    """A whole program. `parameters` are the function's, with `...` where an array goes."""
    names = Names()
    main = names.new(title)
    definitions = Definitions(names)
    body = _Body(
        tape, names, lambda x, wish: definitions.name_for(x.op if type(x) is Entry else x, wish)
    )
    signature = [names.new(name) for name in parameters]
    lines = []
    arguments = iter(tape.arguments)
    for parameter, tree in zip(signature, parameters.values(), strict=True):
        for path, key in _paths(tree, parameter, parameter):
            entry = next(arguments)
            body.text[entry] = parameter if path == parameter else names.new(entry.name or key)
            lines += [f"{body.text[entry]} = {path}"] * (path != parameter)

    held = {}  # the function's Tensors become globals
    for (tensor, field), entry in (tape.writes | tape.reads).items():
        name = held[tensor, field] = names.new((tensor.name or "p") + "_grad" * (field == "grad"))
        if (tensor, field) in tape.reads:
            body.text[entry] = name
            definitions.values.append(f"{name} = {literal(entry.example)}")
    written = [held[key] for key in tape.writes]
    lines += [f"global {', '.join(written)}"] * bool(written)

    heading = None
    for entry, statement in body.statements():
        if heading != (heading := _heading(entry)):
            lines += ["", f"# {heading}"]
        lines.append(ast.unparse(ast.parse(statement)))
    results = iter(tape.results)
    returned = map_leaves(
        lambda x: _Code(body.text[next(results)] if x is ... else literal(x)), tape.result_tree
    )
    if written:  # all at once, so that each new value is computed from the old ones
        new = ", ".join(body.text[entry] for entry in tape.writes.values())
        lines += [
            "",
            f"{(kept := names.new('result'))} = {returned!r}",
            f"{', '.join(written)} = {new}",
        ]
        returned = _Code(kept)
    lines.append(f"return {returned!r}")

    function = "\n".join(
        [f"def {main}({', '.join(signature)}):", *(f"    {x}".rstrip() for x in lines)]
    )
    parts = [
        "\n".join(definitions.imports),
        function.replace(":\n\n", ":\n", 1),
        *definitions.functions,
    ]
    return "\n\n\n".join([*parts, "\n".join(definitions.values)]).rstrip() + "\n"


def _heading(entry: Entry) -> str:
    direction = "backward" if entry.backward else "forward"
    return (
        f"{direction}, outside the steps"
        if entry.step is None
        else f"{direction}, step {entry.step}"
    )


def _paths(tree: Any, path: str, key: str) -> list[tuple[str, str]]:
    """How to reach each array in an argument, and a name for it."""
    if not isinstance(tree, tuple | list | dict):
        return [(path, key)] * (tree is ...)
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return [
        found
        for k, branch in branches
        for found in _paths(
            branch, f"{path}[{literal(k)}]", k if isinstance(k, str) else f"{key}_{k}"
        )
    ]
