"""`source`: the tape's statements as a program that a person can read, and run by itself."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_rnn.compiler.call import ARRAYS, FIXED, NUMBERS, VARYING, Call
from tinygrad_rnn.compiler.definitions import Definitions, Names, literal
from tinygrad_rnn.compiler.expansion import Recipe, expand
from tinygrad_rnn.compiler.numpy_program import Body
from tinygrad_rnn.compiler.ordering import put_in_running_order
from tinygrad_rnn.compiler.recorder import ArgumentIsChanged
from tinygrad_rnn.compiler.standalone import standalone_tape
from tinygrad_rnn.compiler.tape import Entry, Field, Tape, is_built_in
from tinygrad_rnn.compiler.verifying import NumbersSteerPython
from tinygrad_rnn.engine.ops.contraction import _einsum
from tinygrad_rnn.engine.ops.essentials import cross_entropy
from tinygrad_rnn.engine.ops.products import linear
from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.engine.trees import Path, Tree, leaves_with_paths, map_leaves

_MAX_LITERAL = 30  # In characters. A longer constant gets a name.


def source(f: Callable[..., Any], *example_args: Any) -> str:
    """What `f` computes for arguments of these shapes, as a NumPy program that runs by itself.

    The Tensors that `f` closes over become globals at the end, with their present values.

    >>> program = tg.source(tg.grad(lambda x: tg.sin(x).sum()), np.zeros(3))
    >>> print(program.splitlines()[-1].strip())
    return d_x
    """
    declared = inspect.signature(getattr(f, "forward", f)).parameters.values()
    names = [p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names += [f"arg{i}" for i in range(len(names), len(example_args))]

    call = Call(example_args, {}, (*ARRAYS, *NUMBERS, int))
    while True:  # Each failure fixes some arguments that cannot vary.
        parameters = dict(zip(names, call.tree[0], strict=False))
        for parameter, tree in parameters.items():
            call.names += [_name_at(parameter, path) for path in _paths_to(VARYING, tree)]
        try:
            tape = standalone_tape(f, call)
            break
        except NumbersSteerPython:
            call = call.varying_only(ARRAYS)
        except ArgumentIsChanged as error:
            fixed = {*call.fixed_positions, call.positions[error.index]}
            call = Call(example_args, {}, call.kinds, fixed)

    expand(tape, _spelled_out)
    put_in_running_order(tape)
    title = getattr(f, "__name__", type(f).__name__).replace("<lambda>", "f")
    return _Listing(tape, title).text(parameters, call)


def _spelled_out(entry: Entry) -> Recipe | None:
    """These read better as their parts, and a user's op may be written in ours."""
    op = entry.op
    assert op
    if op in (linear, cross_entropy, _einsum) or (op.pure and not is_built_in(op)):
        return op.forward
    return None


def _paths_to(mark: object, tree: Tree) -> list[Path]:
    return [path for path, leaf in leaves_with_paths(tree) if leaf is mark]


def _name_at(parameter: str, path: Path) -> str:
    """A name for a part of an argument: `state_0` for `state[0]`, and `xs` for `batch["xs"]`."""
    name = parameter
    for key in path:
        name = key if isinstance(key, str) else f"{name}_{key}"
    return name


def _indexed(parameter: str, path: Path) -> str:
    return parameter + "".join(f"[{literal(key)}]" for key in path)


class _Code(str):
    """Text that shows as itself inside a printed tuple or dict."""

    __repr__ = str.__str__


class _Listing:
    def __init__(self, tape: Tape, title: str) -> None:
        self.tape = tape
        self.names = Names()
        self.title = self.names.new(title)
        self.definitions = Definitions(self.names)
        self.body = Body(tape, self.names, self._name_for)
        self.lines: list[str] = []  # Of the main function.

    def text(self, parameters: dict[str, Tree], call: Call) -> str:
        """`parameters` holds the call's tree for each argument, by the argument's name."""
        signature = {self.names.new(name): tree for name, tree in parameters.items()}
        self._unpack_arguments(signature, call)
        written = self._declare_globals()
        self._compute()
        self._return(written)

        function = [f"def {self.title}({', '.join(signature)}):"]
        function += [f"    {line}".rstrip() for line in self.lines]
        parts = [
            "\n".join(self.definitions.imports),
            "\n".join(function),
            *self.definitions.functions,
            "\n".join(self.definitions.values),
        ]
        return "\n\n\n".join(part for part in parts if part) + "\n"

    def _name_for(self, x: Any, wish: str) -> str:
        if isinstance(x, np.ndarray) and not wish:
            text = str(literal(x))
            if len(text) <= _MAX_LITERAL:
                return text
        return self.definitions.name_for(x.op if type(x) is Entry else x, wish or "constant")

    def _unpack_arguments(self, signature: dict[str, Tree], call: Call) -> None:
        varying = zip(self.tape.arguments, call.values, strict=True)
        fixed = iter(call.fixed)
        for parameter, tree in signature.items():
            for path in _paths_to(VARYING, tree):
                entry, given = next(varying)
                name = self.names.new(_name_at(parameter, path)) if path else parameter
                value = _indexed(parameter, path)
                if not isinstance(given, ARRAYS):
                    value = f"np.asarray({value})"
                if value != name:
                    self.lines.append(f"{name} = {value}")
                self.body.text[entry] = name
            for path in _paths_to(FIXED, tree):
                given, value = next(fixed), _indexed(parameter, path)
                if isinstance(given, Tensor) and self._is_only_read(given):
                    self.body.text[self.tape.reads[given, "data"]] = value
                elif text := literal(given):
                    self.lines.append(f"assert {value} == {text}  # written into the program")

    def _is_only_read(self, tensor: Tensor) -> bool:
        return (tensor, "data") in self.tape.reads and (tensor, "data") not in self.tape.writes

    def _declare_globals(self) -> list[str]:
        """Make globals of the Tensors that the function closes over. Returns those it writes."""
        names: dict[tuple[Tensor, Field], str] = {}
        for key in self.tape.writes | self.tape.reads:
            read = self.tape.reads.get(key)
            if read in self.body.text:
                continue  # It is an argument.
            tensor, field = key
            suffix = "_grad" if field == "grad" else ""
            names[key] = self.names.new((tensor.name or "p") + suffix)
            if read:
                self.body.text[read] = names[key]
                self.definitions.values.append(f"{names[key]} = {literal(read.example)}")
        written = [names[key] for key in self.tape.writes]
        if written:
            self.lines.append(f"global {', '.join(written)}")
        return written

    def _compute(self) -> None:
        last_heading = None
        for entry, lines in self.body.paragraphs():
            heading = "backward" if entry.backward else "forward"
            if entry.loop:
                heading += " through time"
            elif entry.step is not None:
                heading += f", step {entry.step}"
            if lines and (heading != last_heading or entry.loop):
                self._start_paragraph(heading)
                last_heading = heading
            # Parsing drops the needless brackets.
            self.lines += ast.unparse(ast.parse("\n".join(lines))).splitlines()

    def _return(self, written: list[str]) -> None:
        results = iter(self.tape.results)

        def as_code(x: Any) -> _Code:
            return _Code(self.body.text[next(results)] if x is ... else literal(x))

        returned = repr(_as_built_ins(map_leaves(as_code, self.tape.result_tree)))
        if written:
            self._start_paragraph("store the new values")
            if self.tape.results:  # They may be old values, so they are taken first.
                name = self.names.new("result")
                self.lines.append(f"{name} = {returned}")
                returned = name
            values = [self.body.text[entry] for entry in self.tape.writes.values()]
            self.lines.append(f"{', '.join(written)} = {', '.join(values)}")
        if returned != "None" or not self.lines:
            self.lines.append(f"return {returned}")

    def _start_paragraph(self, heading: str) -> None:
        if self.lines:
            self.lines.append("")
        self.lines.append(f"# {heading}")


def _as_built_ins(tree: Tree) -> Tree:
    """The program does not define the user's classes, so a named tuple becomes a plain one."""
    if isinstance(tree, dict):
        return {key: _as_built_ins(branch) for key, branch in tree.items()}
    if isinstance(tree, list):
        return [_as_built_ins(branch) for branch in tree]
    if isinstance(tree, tuple):
        return tuple(_as_built_ins(branch) for branch in tree)
    return tree
