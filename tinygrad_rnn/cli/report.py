"""How the lessons show their work: progress, tables, JSON and plots."""

import json
import math
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from tinygrad_rnn.files import write_whole
from tinygrad_rnn.formulas import printable
from tinygrad_rnn.lessons.starts import Progress

CONTROL_CODE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but tab and newline


def say(*paragraphs: str) -> None:
    """Print text as it is, but for control codes and what the terminal cannot encode."""
    for paragraph in paragraphs:
        print(_encodable(CONTROL_CODE.sub(lambda code: printable(code[0]), paragraph)))


def _encodable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "replace").decode(encoding)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A column with nothing in it is left out."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    names, *lines = zip(
        *([Text(_encodable(printable(c))) for c in col] for col in columns), strict=True
    )
    table = Table(box=box.SIMPLE_HEAD)
    for i, name in enumerate(names):
        table.add_column(name, justify="right" if i else "left", overflow="fold")
    for line in lines:
        table.add_row(*line)
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def print_json(results: Any) -> None:
    print(json.dumps(_plain(results)))


def _plain(x: Any) -> Any:
    """What JSON can hold. It has no NaN or infinity, so those become null."""
    if is_dataclass(x) and not isinstance(x, type):
        x = asdict(x)
    if isinstance(x, np.ndarray | np.generic):
        x = x.tolist()
    if isinstance(x, dict):
        return {key: _plain(value) for key, value in x.items()}
    if isinstance(x, list | tuple):
        return [_plain(value) for value in x]
    return None if isinstance(x, float) and not math.isfinite(x) else x


def span(values: Any, spec: str) -> str:
    return f"{min(values):{spec}} to {max(values):{spec}}"


def optional(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)


def save_plot(figure: Any, path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Glyph"
        )  # one warning for each letter that the font lacks
        write_whole(path, figure.encoded(path.suffix[1:].lower()))
    print(f"Wrote {printable(str(path))}", file=sys.stderr)


@contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    """A bar on standard error, if that is a terminal."""
    console = Console(stderr=True)
    with Bar(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def suggest_numba() -> None:
    if not find_spec("numba"):
        print("To train many times faster: pip install 'tinygrad-rnn[fast]'", file=sys.stderr)
