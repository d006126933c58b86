"""Python text for functions and values, taken from their own source. No op is spelled twice."""

from __future__ import annotations

import ast
import builtins
import copy
import inspect
import keyword
import re
import types
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.engine.primitive import Primitive


class Names:
    """Hands out identifiers. Whatever a user's name holds, it ends up as a name and not as code."""

    def __init__(self) -> None:
        self.taken = {"np", *keyword.kwlist, *dir(builtins)}
        self.clashes: dict[str, int] = {}

    def new(self, wish: str) -> str:
        letters = unicodedata.normalize("NFKC", wish)  # Python does this to identifiers.
        stem = "".join(c if f"_{c}".isidentifier() else "_" for c in letters)
        if not stem.isidentifier():  # It is empty, or starts with a digit.
            stem = f"_{stem}"
        name = stem = re.sub("^_+", "_", stem)
        while name in self.taken:
            self.clashes[stem] = self.clashes.get(stem, 1) + 1
            name = f"{stem}_{self.clashes[stem]}"
        self.taken.add(name)
        return name


@cache
def _parsed(source: str) -> ast.Module:
    return ast.parse(source)


def syntax_of(f: Callable[..., Any]) -> ast.FunctionDef:
    """A function or lambda as a `def`, without decorators and annotations."""
    code = f.__code__
    body = [(line, column) for line, _, column, end in code.co_positions() if line and end]
    candidates = [
        node
        for node in ast.walk(_parsed("".join(inspect.findsource(code)[0])))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and (node.lineno, node.col_offset) <= body[-1] <= (node.end_lineno, node.end_col_offset)
    ]
    if not candidates:
        raise OSError(f"the source of {code.co_name} has changed since it was run")
    found = copy.deepcopy(candidates[-1])
    definition = ast.parse("def f(): pass").body[0]
    assert isinstance(definition, ast.FunctionDef)
    definition.args = found.args
    definition.body = found.body if isinstance(found.body, list) else [ast.Return(found.body)]
    for argument in ast.walk(found.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return definition


@cache
def expression_of(op: Primitive) -> ast.expr | None:
    """What an op returns, if it is a single line of plain NumPy."""
    definition = syntax_of(op.forward)
    statements = definition.body[1:] if ast.get_docstring(definition) else definition.body
    *before, last = statements
    if before or not isinstance(last, ast.Return) or not last.value:
        return None
    own = {"np", *inspect.signature(op.forward).parameters}
    used = {node.id for node in ast.walk(last) if isinstance(node, ast.Name)}
    return last.value if used <= own else None


def literal(x: Any) -> str | None:
    """Text that evaluates to exactly `x`, if there is any."""
    if isinstance(x, np.ndarray | np.generic):
        return _array_literal(np.asarray(x))
    if isinstance(x, np.dtype) or (isinstance(x, type) and issubclass(x, np.generic)):
        return f"np.{np.dtype(x).name}"
    if isinstance(x, float) and not np.isfinite(x):
        return repr(x).replace("inf", "np.inf").replace("nan", "np.nan")
    if isinstance(x, type) and x.__module__ == "builtins":
        return x.__name__
    if isinstance(x, tuple | list):
        return _sequence_literal(x)
    if isinstance(x, dict):
        pairs = literal(list(x.items()))
        return f"dict({pairs})" if pairs else None
    if x is None or x is ... or isinstance(x, int | float | str | slice):
        return repr(x)
    return None


def _array_literal(x: Array) -> str:
    if x.dtype == int and x.ndim == 1 and np.array_equal(x, np.arange(x.size)):
        return f"np.arange({x.size})"
    if x.ndim and not np.any(x):
        text = f"np.zeros({x.size if x.ndim == 1 else x.shape}"
        is_default_dtype = x.dtype == float
    else:
        text = f"np.array({literal(x.tolist())}"
        is_default_dtype = x.dtype in (bool, int, float)
    return f"{text})" if is_default_dtype else f"{text}, dtype={literal(x.dtype)})"


def _sequence_literal(x: tuple[Any, ...] | list[Any]) -> str | None:
    items = [literal(item) for item in x]
    if None in items:
        return None
    inside = ", ".join(map(str, items))
    if isinstance(x, list):
        return f"[{inside}]"
    return f"({inside},)" if len(x) == 1 else f"({inside})"


class Definitions:
    """The text that a standalone program needs around its main function."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.imports = ["import numpy as np"]
        self.functions: list[str] = []
        self.values: list[str] = []
        self._defined: dict[int, tuple[str, Any]] = {id(np): ("np", np)}

    def name_for(self, x: Any, wish: str) -> str:
        x = x.forward if isinstance(x, Primitive) else x
        if id(x) not in self._defined:
            name = self.names.new(wish)
            self._defined[id(x)] = name, x
            self._define(name, x)
        return self._defined[id(x)][0]

    def _define(self, name: str, x: Any) -> None:
        if isinstance(x, types.ModuleType):
            self.imports.append(f"import {_known_as(x.__name__, name)}")
        elif isinstance(x, types.FunctionType) and not x.__module__.startswith("numpy"):
            self._define_function(name, x)
        elif isinstance(x, np.random.Generator):
            kind = type(x.bit_generator).__name__
            self.values.append(f"{name} = np.random.Generator(np.random.{kind}())")
            self.values.append(f"{name}.bit_generator.state = {literal(x.bit_generator.state)}")
        elif text := literal(x):
            self.values.append(f"{name} = {text}")
        elif hasattr(x, "__name__") and hasattr(x, "__module__"):
            self.imports.append(f"from {x.__module__} import {_known_as(x.__name__, name)}")
        else:
            raise TypeError(f"tg.source cannot write {name}, a {type(x).__name__}, as Python text")

    def _define_function(self, name: str, f: types.FunctionType) -> None:
        try:
            definition = syntax_of(f)
        except OSError as error:
            raise OSError(
                f"tg.source needs the text of {name}. Define it in a file or a notebook."
            ) from error
        cells = [cell.cell_contents for cell in f.__closure__ or ()]
        outside = f.__globals__ | dict(zip(f.__code__.co_freevars, cells, strict=True))
        nodes = list(ast.walk(definition))
        local = {n.arg for n in nodes if isinstance(n, ast.arg)}
        local |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        for node in nodes:
            if isinstance(node, ast.Name) and node.id in outside and node.id not in local:
                node.id = self.name_for(outside[node.id], node.id)
        definition.name = name
        if docstring := ast.get_docstring(definition):  # Its examples would need the package.
            definition.body[0] = ast.Expr(ast.Constant(docstring.splitlines()[0]))
        self.functions.append(ast.unparse(definition))


def _known_as(imported: str, name: str) -> str:
    return imported if imported == name else f"{imported} as {name}"
