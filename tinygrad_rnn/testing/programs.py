"""A strategy for random programs: graphs of ops with fan-out and shared inputs."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.testing.cases import Case
from tinygrad_rnn.testing.extra import st
from tinygrad_rnn.testing.values import arrays

# Each is defined for all numbers, so a program can run on other inputs of the same shapes.
# fmt: off
LINES = [
    "{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} / ({b} * {b} + 0.5)", "{a} @ {b}",
    "-{a}", "2.5 * {a}", "1 - {a}", "{a} ** 2", "({a} * {a} + 0.5) ** tg.tanh({b})",
    "tg.tanh({a})", "tg.sigmoid({a})", "tg.sin({a})", "tg.cos({a})", "tg.exp(tg.minimum({a}, 10))",
    "tg.log({a} * {a} + 0.5)", "tg.sqrt({a} * {a} + 0.5)",
    "tg.relu({a})", "tg.abs({a})", "tg.maximum({a}, {b})", "tg.minimum({a}, {b})",
    "tg.clip({a}, -1, 1)", "tg.where({a} > {b}, {a}, {c})", "tg.sign({a}) * {b}",
    "tg.linear({a}, {b})", "tg.linear({a}, {b}, {c})", "tg.outer({a}, {b})",
    "{a}.sum()", "{a}.sum(axis={axis})", "tg.mean({a}, axis={axis}, keepdims=True)",
    "{a}.max(axis={axis})", "{a}.min(axis={axis}, keepdims=True)",
    "tg.softmax({a}, axis={axis})", "tg.log_softmax({a}, axis={axis})",
    "tg.cross_entropy({a}, tg.argmax(-{a}, axis=-1))", "tg.mse_loss({a}, {b})",
    "{a}.T", "{a}.reshape(-1)", "tg.broadcast_to({a}, shape=(2, *{a}.shape))",
    "{a}[{axis}]", "{a}[..., ::-1]", "{a}[None]", "{a}[[0, -1, 0]]",
    "tg.concat([{a}, {b}], axis={axis})", "tg.stack([{a}, {b}], axis={axis})",
]
# fmt: on


@st.composite
def programs(draw: st.DrawFn, max_lines: int = 12, *, scalar: bool = False) -> Case:
    """Correct functions of one to three arrays: call one as `program(*program.inputs)`.

    It returns the tuple of the values that no line used, or with `scalar` the sum of them all.
    `program.setup` is its source.
    """
    m, n = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    shapes = st.sampled_from([(n,), (m, n), (n, n), (), (n, m), (m, 1), (2, m, n)])
    inputs = [np.array(draw(arrays(shapes))) for _ in range(draw(st.integers(1, 3)))]
    values = {f"x{i}": Tensor(x) for i, x in enumerate(inputs)}
    source, unused = [f"def program({', '.join(values)}):"], dict.fromkeys(values)

    for _ in range(draw(st.integers(1, max_lines))):
        line, axis = draw(st.sampled_from(LINES)), draw(st.sampled_from([0, -1]))
        names = st.sampled_from(list(values)[::-1])
        wish = {slot: draw(names) for slot in "abc" if f"{{{slot}}}" in line}
        # Where the drawn operands do not fit, some other `b` may.
        for used in (wish, *[wish | {"b": name} for name in values if "b" in wish]):
            result = _try(line, axis, [values[used.get(slot, "x0")] for slot in "abc"])
            if result is not None:
                name = f"v{len(source)}"
                source.append(f"    {name} = {line.format(axis=axis, **used)}")
                unused = {key: None for key in (*unused, name) if key not in used.values()}
                values[name] = result
                break

    total = " + ".join(f"{name}.sum()" for name in unused)
    source.append(f"    return {total if scalar else ', '.join(unused) + ',' * (len(unused) == 1)}")
    return Case("program", inputs, "\n".join(source))


def _try(line: str, axis: int, operands: list[Tensor]) -> Any:
    """The line's value, if the shapes fit and it stays of a moderate size."""
    try:
        result = _function(line, axis)(*operands)
    except (ValueError, IndexError):
        return None
    return result if result.size <= 100 and abs(result.data).max() < 1e9 else None


@cache
def _function(line: str, axis: int) -> Any:
    return Case(f"lambda a, b, c: {line.format(a='a', b='b', c='c', axis=axis)}", ()).f
