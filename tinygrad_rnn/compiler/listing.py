"""The tape's statements as a program that a person can read, and run by itself."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.call import Call
from tinygrad_rnn.compiler.definitions import Definitions, Names, literal
from tinygrad_rnn.compiler.numpy_program import Body
from tinygrad_rnn.compiler.tape import Entry, Tape
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.engine.trees import map_leaves

_LONGEST_LITERAL = 30  # characters; a longer constant gets a name


class _Code(str):
    """Text that shows as itself inside a printed tuple or dict."""

    __repr__ = str.__str__


def places_in(tree: Any, mark: Any, name: str, path: str = "") -> Iterator[tuple[str, str]]:
    """A name for each `mark` in an argument, and the indexing that leads to it."""
    if tree is mark:
        yield name, path
    elif isinstance(tree, tuple | list | dict):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            inner = key if isinstance(key, str) else f"{name}_{key}"
            yield from places_in(branch, mark, inner, f"{path}[{literal(key)}]")


def listing(tape: Tape, title: str, parameters: dict[str, Any], call: Call) -> str:
    """`parameters` are the arguments by name: `...` for an array, None for anything fixed."""
    names = Names()
    main, definitions = names.new(title), Definitions(names)

    def name_for(x: Any, wish: str) -> str:
        if (
            isinstance(x, np.ndarray)
            and not wish
            and len(text := str(literal(x))) <= _LONGEST_LITERAL
        ):
            return text
        return definitions.name_for(x.op if type(x) is Entry else x, wish or "constant")

    body, lines = Body(tape, names, name_for), []
    signature = [names.new(name) for name in parameters]
    arguments, fixed = enumerate(tape.arguments), iter(call.fixed)
    for parameter, tree in zip(signature, parameters.values(), strict=True):
        for name, path in places_in(tree, ..., parameter):
            i, entry = next(arguments)
            body.text[entry] = names.new(name) if path else parameter
            value = f"np.asarray({parameter}{path})" if i in call.converted else parameter + path
            lines += [f"{body.text[entry]} = {value}"] * (value != body.text[entry])
        for _, path in places_in(tree, None, parameter):
            given = next(fixed)
            if isinstance(given, Tensor) and (given, "data") in tape.reads.keys() - tape.writes:
                body.text[tape.reads[given, "data"]] = parameter + path
            elif text := literal(given):
                lines.append(f"assert {parameter}{path} == {text}  # written into the program")

    held = {}  # the Tensors that the function closes over become globals
    for (tensor, field), entry in (tape.writes | tape.reads).items():
        is_read = (tensor, field) in tape.reads
        if is_read and entry in body.text:
            continue
        name = held[tensor, field] = names.new((tensor.name or "p") + "_grad" * (field == "grad"))
        if is_read:
            body.text[entry] = name
            definitions.values.append(f"{name} = {literal(entry.example)}")
    written = ", ".join(held[key] for key in tape.writes)
    lines += [f"global {written}"] * bool(written)

    heading = None
    for entry, statement in body.statements():
        if heading != (heading := _heading(entry)):
            lines += [""] * bool(lines) + [f"# {heading}"]
        lines.append(ast.unparse(ast.parse(statement)))  # which drops needless brackets
    results = iter(tape.results)
    returned = map_leaves(
        lambda x: _Code(body.text[next(results)] if x is ... else literal(x)), tape.result_tree
    )
    if written:
        kept, new = names.new("result"), ", ".join(body.text[x] for x in tape.writes.values())
        lines += ["", "# store the new values", f"{kept} = {returned!r}", f"{written} = {new}"]
        returned = _Code(kept)
    lines.append(f"return {returned!r}")

    function = [f"def {main}({', '.join(signature)}):", *(f"    {line}".rstrip() for line in lines)]
    parts = [
        definitions.imports,
        function,
        *([f] for f in definitions.functions),
        definitions.values,
    ]
    return "\n\n\n".join("\n".join(part) for part in parts if part) + "\n"


def _heading(entry: Entry) -> str:
    direction = "backward" if entry.backward else "forward"
    return direction if entry.step is None else f"{direction}, step {entry.step}"
