"""Graphviz's HTML-like labels, and what all pictures share. Users' text enters only by `text`."""

import html
from collections.abc import Iterable

import graphviz

from tinygrad_rnn.formulas import printable
from tinygrad_rnn.viz.style import GREY, INK

FONT = "DejaVu Sans,Verdana,sans-serif"


def text(words: str, size: int = 16, colour: str = INK, bold: bool = False) -> str:
    """Graphviz reads a backslash as the start of an escape, such as the one for a node's name."""
    safe = html.escape(printable(words), quote=False).replace("\\", "\\\\") or " "
    safe = f"<b>{safe}</b>" if bold else safe
    return f'<font point-size="{size}" color="{colour}">{safe}</font>'


def table(rows: Iterable[str], padding: int = 0, size: tuple[int, int] | None = None) -> str:
    cells = "".join(f"<tr>{row}</tr>" for row in rows)
    fixed = ' fixedsize="true" width="{}" height="{}"'.format(*size) if size else ""
    return f'<table border="0" cellspacing="0" cellpadding="{padding}"{fixed}>{cells}</table>'


def lines(parts: Iterable[str], align: str = "center") -> str:
    """A label with the parts one above another."""
    return "<" + table((f'<td align="{align}">{part}</td>' for part in parts), padding=1) + ">"


def patch(width: int, height: int, colour: str) -> str:
    """A table cell that is a rectangle of colour, or nothing if it has no area."""
    cell = f'<td fixedsize="true" width="{width}" height="{height}" bgcolor="{colour}"></td>'
    return cell if width and height else ""


def new_graph(legend: Iterable[str], title: str = "", **attributes: str) -> graphviz.Digraph:
    return graphviz.Digraph(
        graph_attr={
            "rankdir": "LR",
            "fontname": FONT,
            "pad": ".15",
            "label": lines(
                [text(title, 22 if title else 6, bold=True), *(text(x, 15) for x in legend)]
            ),
            **attributes,
        },
        node_attr={
            "fontname": FONT,
            "shape": "box",
            "style": "rounded,filled",
            "fillcolor": "white",
            "color": GREY,
            "margin": ".06,.04",
            "width": ".3",
            "height": ".3",
        },
        edge_attr={"color": GREY, "arrowsize": ".6", "penwidth": "1.2"},
    )
