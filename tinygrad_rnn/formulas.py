"""Recorded ops, numbers and users' names as text."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tinygrad_rnn.engine.graph import Value, value_of
from tinygrad_rnn.engine.ops.elementwise import identity
from tinygrad_rnn.engine.ops.indexing import Pattern, fill
from tinygrad_rnn.engine.tensor import Tensor

# It gives a tensor's name, or None for a tensor that should be written as the op that made it.
NameOf: TypeAlias = Callable[[Tensor], str | None]

# Precedence, from the loosest to the tightest. APPLIED is a matrix product, as in `W x`.
COMPARISON, SUM, PRODUCT, APPLIED, POWER, ATOM = range(6)
INFIX = {
    "add": ("+", SUM),
    "subtract": ("−", SUM),
    "masked_subtract": ("−", SUM),
    "hadamard": ("⊙", PRODUCT),
    "divide": ("/", PRODUCT),
    "masked_divide": ("/", PRODUCT),
    "less": ("<", COMPARISON),
    "less_equal": ("≤", COMPARISON),
    "equal": ("=", COMPARISON),
    "not_equal": ("≠", COMPARISON),
    "bitwise_and": ("and", COMPARISON),
    "bitwise_or": ("or", COMPARISON),
}
FUNCTIONS = {"sigmoid": "σ"}
SHOWN_SETTINGS = {
    **dict.fromkeys(["sum", "mean", "max", "min", "logsumexp"], ("axis",)),
    **dict.fromkeys(
        ["masked_softmax", "deviation", "cumsum", "flip", "take_along_axis"], ("axis",)
    ),
    **dict.fromkeys(["var", "std"], ("axis", "ddof")),
    "norm": ("ord", "axis"),
    "roll": ("shift", "axis"),
    "tile": ("reps",),
    "repeat": ("repeats", "axis"),
    "pad": ("pad_width", "mode", "constant_values"),
}
ASCII_SPELLINGS = {
    "∂": "d",
    "∇": "d",
    "‖": "|",
    "⊙": "*",
    "·": "*",
    "×": "x",
    "−": "-",
    "₋": "-",
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "≈": "~",
    "±": "+-",
    "→": "->",
    "²": "^2",
    "ᵀ": "^T",
    "′": "'",
    "…": "...",
    "σ": "sigma",
    "θ": "theta",
    "Σ": "sum",
    "¶": "/",
    **dict(zip("▁▂▃▄▅▆▇█", ".:-=+*%#", strict=True)),
}
# A name such as W_f or b_hh is a letter with a subscript. `d_h` is none: it is the gradient of h.
SUBSCRIPTED = re.compile(
    r"(?<!\w)(?P<letter>(?!d)[^\W\d_])_(?P<subscript>[A-Za-z0-9]{1,3})(?![A-Za-z0-9_])"
)
MAX_OPERANDS = 6  # An op with more inputs shows only its first and its last.
MAX_SETTING_LENGTH = 32  # In characters.
MAX_CONSTANT_SIZE = 4  # A larger constant with no name shows only its shape.


class Term(NamedTuple):
    """A part of a formula, with the precedence of its outermost op."""

    text: str
    precedence: int = ATOM

    def within(self, precedence: int) -> str:
        """Its text as an operand of an op of that precedence, in brackets if it needs them."""
        return self.text if self.precedence >= precedence else f"({self.text})"


def original(x: Value) -> Value:
    """`x`, or the tensor that it merely copies. `tg.grad` marks its variable with such a copy."""
    while isinstance(x, Tensor) and x.op is identity and x.name == x.inputs[0].name:
        x = x.inputs[0]
    return x


def formula(node: Tensor, name_of: NameOf, depth: int = 6) -> str:
    """The op that made `node`, with its inputs written out until they have names.

    >>> a, b = tg.Tensor(1.0, name="a"), tg.Tensor(2.0, name="b")
    >>> formula(tg.tanh(a / (a + b)), lambda tensor: tensor.name)
    'tanh(a / (a + b))'
    """
    return _op_term(node, name_of, depth).text


def term_of(x: Value, name_of: NameOf, depth: int) -> Term:
    """`x` as its name, or else as the op that made it, or else as its numbers."""
    if isinstance(x, Tensor):
        if name := name_of(x):
            is_derivative = name.startswith("∂")  # It needs brackets in (∂y/∂x)[0].
            return Term(name, POWER if is_derivative else ATOM)
        if x.op and depth == 0:
            return Term("…")
        if x.op:
            return _op_term(x, name_of, depth)
    value = np.asarray(value_of(x))
    if value.size > MAX_CONSTANT_SIZE:
        return Term(f"array{value.shape}")
    text = format_array(value, digits=4)
    return Term(text, SUM if text.startswith("-") else ATOM)


def _op_term(node: Tensor, name_of: NameOf, depth: int) -> Term:
    assert node.op
    op = node.op.name
    inputs = [original(x) for x in node.inputs if x is not None]
    if len(inputs) > MAX_OPERANDS:
        first = term_of(inputs[0], name_of, depth - 1)
        last = term_of(inputs[-1], name_of, depth - 1)
        terms = [first, Term("…"), last]
    else:
        terms = [term_of(x, name_of, depth - 1) for x in inputs]
    listed = ", ".join(term.text for term in terms)

    match op, terms:
        case "divide" | "power", [a, Term("1")]:
            return a
        case "hadamard", [a, _] if inputs[0] is inputs[1]:
            return Term(f"{a.within(ATOM)}²", POWER)
        case _, [a, b] if op in INFIX:
            return _infix_term(node, a, b)
        case "negative", [a]:
            return Term(f"−{a.within(PRODUCT)}", PRODUCT)
        case "power", [a, Term("2")]:
            return Term(f"{a.within(ATOM)}²", POWER)
        case "power", [a, b]:
            return Term(f"{a.within(ATOM)}^{b.within(ATOM)}", POWER)
        case "matmul", [a, b]:
            return Term(f"{a.within(APPLIED)} {b.within(POWER)}", APPLIED)
        case "outer", [a, b]:
            return Term(f"{a.within(APPLIED)} {b.within(ATOM)}ᵀ", APPLIED)
        case "linear", [x, W]:
            return Term(f"{W.within(APPLIED)} {x.within(POWER)}", APPLIED)
        case "linear", [x, W, b]:
            return Term(f"{W.within(APPLIED)} {x.within(POWER)} + {b.text}", SUM)
        case "transpose", [a] if node.ndim == 2 and node.options["axes"] in (None, (1, 0)):
            return Term(f"{a.within(ATOM)}ᵀ", POWER)
        case "concat", _:
            return Term(f"[{listed}]")
        case "getitem", [a, *indices] if len(inputs) <= MAX_OPERANDS:
            return Term(a.within(ATOM) + format_index(node.options["pattern"], indices))
        case "einsum", _ if "subscripts" in node.options:
            return Term(f"einsum({node.options['subscripts'].replace('->', '→')}; {listed})")
    return Term(f"{FUNCTIONS.get(op, op)}({', '.join([listed, *_settings(node)])})")


def _settings(node: Tensor) -> list[str]:
    """The settings that say what an op computed, such as `axis=0`. Defaults are left out."""
    assert node.op
    shown = []
    for name in SHOWN_SETTINGS.get(node.op.name, ()):
        setting = node.options.get(name)
        if setting is not None and repr(setting) != repr(node.op.signature.defaults.get(name)):
            text = printable(setting)
            shown.append(f"{name}={text if len(text) <= MAX_SETTING_LENGTH else '…'}")
    return shown


def _infix_term(node: Tensor, left: Term, right: Term) -> Term:
    assert node.op
    symbol, precedence = INFIX[node.op.name]
    if node.op.name == "hadamard" and any(np.ndim(array) == 0 for array in node.arrays):
        symbol = "·"
    # The brackets in a + (b + c) may be left out, but those in a − (b − c) may not.
    right_precedence = precedence if node.op.name == "add" else precedence + 1
    return Term(f"{left.within(precedence)} {symbol} {right.within(right_precedence)}", precedence)


def format_index(pattern: Pattern, arrays: Sequence[Term]) -> str:
    """A key as Python writes it, such as `[1:3, ids]`."""
    parts = [_format_index_part(part) for part in fill(pattern, arrays)]
    return f"[{', '.join(parts)}]"


def _format_index_part(part: object) -> str:
    if isinstance(part, Term):
        return part.text
    if part is Ellipsis:
        return "…"
    if isinstance(part, slice):
        bounds = [part.start, part.stop]
        if part.step is not None:
            bounds.append(part.step)
        return ":".join("" if bound is None else str(bound) for bound in bounds)
    return str(part)


def format_number(x: float, digits: int = 6) -> str:
    """A number to that many decimals, or in scientific notation where they would hide it."""
    if x != 0 and not 1e-3 <= abs(x) < 1e6:
        return f"{x:.{digits - 1}e}"
    if x == round(x, min(digits, 4)):  # A short number, such as 0.5, needs no zeros after it.
        return f"{x + 0:.9g}"  # Adding 0 turns −0 into 0.
    return f"{x:.{digits}f}"


def format_array(value: Value, digits: int = 6, max_size: int = 8) -> str:
    """An array on one line. Past `max_size` numbers, the first few and the shape.

    >>> format_array(np.array([0.5, 1 / 3]))
    '[0.5, 0.333333]'
    """
    array = np.asarray(value)
    if array.ndim == 0:
        return format_number(float(array), digits)
    if array.size > max_size or array.size == 0:
        first = [format_number(float(x), digits) for x in array.flat[: max_size // 2]]
        return f"[{', '.join([*first, '…'])}] of shape {array.shape}"
    rows = [format_array(row, digits, max_size) for row in array]
    return f"[{', '.join(rows)}]"


def subscript(step: int) -> str:
    return str(step).translate(str.maketrans("-0123456789", "₋₀₁₂₃₄₅₆₇₈₉"))


def printable(text: object) -> str:
    """A user's text with its control codes spelled out, so that nothing obeys them."""
    if not isinstance(text, str):
        text = str(text)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def in_ascii(character: str) -> str:
    """∂ becomes d, ₁ becomes 1 and ž becomes z. Anything else becomes its code, as \\u044f."""
    if character in ASCII_SPELLINGS:
        return ASCII_SPELLINGS[character]
    without_accent = unicodedata.normalize("NFKD", character).encode("ascii", "ignore").decode()
    if without_accent.isalnum():
        return without_accent
    return character.encode("ascii", "backslashreplace").decode()
