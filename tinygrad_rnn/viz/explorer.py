"""`explore`: a page that steps through backpropagation. All that it shows is computed here."""

import html
import json
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.files import FilePath, write_whole
from tinygrad_rnn.formulas import numbers, printable
from tinygrad_rnn.viz.chain_rule import ChainRule, Move
from tinygrad_rnn.viz.drawing import draw_scene, ending_of
from tinygrad_rnn.viz.gradients import norm, seed_of
from tinygrad_rnn.viz.scene import Kind, Scene
from tinygrad_rnn.viz.style import state_colour
from tinygrad_rnn.viz.timelines import Series
from tinygrad_rnn.viz.unrolling import Steps, Unrolled

ENDINGS = (".html", ".htm")
MOST_TENSORS = 3000  # about 200 steps of an LSTM
MOST_NUMBERS = 64  # of one tensor, when it is clicked


class Page:
    """A self-contained page. `.html` is its text, and Jupyter shows it inline."""

    def __init__(self, html: str) -> None:
        self.html = html

    def save(self, path: FilePath) -> None:
        ending_of(path, ENDINGS)
        write_whole(path, self.html.encode())

    def _repr_html_(self) -> str:
        """A frame keeps its keys, styles and ids apart from the notebook's."""
        style = "width: 100%; height: 680px; border: 1px solid #ccc"
        page = html.escape(self.html)
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def __repr__(self) -> str:
        return "<a page for a browser: .save('run.html') writes it>"


def explore(
    loss: Tensor, path: FilePath | None = None, *, detail: str = "auto", steps: Steps = None
) -> Page:
    """A page that steps through the forward and the backward pass, on the picture from `draw`."""
    if detail not in ("auto", "ops", "gates"):
        raise ValueError(
            f"a page shows single ops, so detail is auto, ops or gates, not {detail!r}"
        )
    if path is not None:
        ending_of(path, ENDINGS)
    run = Unrolled(loss)
    seed_of(loss)  # refuse what has no gradient before any work is done
    nodes = run.within(steps)
    if len(nodes) > MOST_TENSORS:
        raise ValueError(
            f"this graph has {len(nodes):,} tensors, and a page holds {MOST_TENSORS:,}. Use "
            + (run.some_window() if run.steps else "tg.explain, which shows the end of it")
        )
    if detail == "auto":
        detail = "gates" if run.steps else "ops"
    scene = Scene(run, detail, nodes)
    chain = ChainRule(run, nodes)
    svg = draw_scene(scene, chain.names, with_gradients=True).svg
    parts = files(__package__) / "page"
    page = Page(
        Template((parts / "page.html").read_text("utf-8")).substitute(
            style=(parts / "page.css").read_text("utf-8"),
            script=(parts / "page.js").read_text("utf-8"),
            picture=svg[svg.index("<svg") :],
            # Without a `<`, no name can close the script element that holds the data.
            data=json.dumps(_data(scene, chain), ensure_ascii=False).replace("<", "\\u003c"),
        )
    )
    if path is not None:
        page.save(path)
    return page


def _data(scene: Scene, chain: ChainRule) -> dict[str, Any]:
    run = scene.run
    weights = [leaf for leaf in chain.leaves if leaf in chain.gradients]
    row_of = {leaf: row for row, leaf in enumerate(weights)}

    def item_of(node: Tensor | None, move: Move) -> str | None:
        if node is None:
            return None
        copy = scene.items.get((node, run.block_of.get(move.node)))
        item = copy if copy and copy.kind is Kind.COPY else scene.item_of.get(node)
        item = item or scene.items.get((node, None))
        return item.id if item else None

    def told(move: Move) -> dict[str, Any]:
        block = run.block_of.get(move.node)
        return {
            "backward": move.target is not None,
            "place": run.title(block) if block else "",
            "step": block.step if block else None,
            "op": chain.value_line(move.node),
            "lines": [] if move.target is None else move.lines,
            "node": item_of(move.node, move),
            "target": item_of(move.target, move),
            "weight": None if move.target is None else row_of.get(move.target),
            "total": f"{move.total:.4g}",
        }

    def card(node: Tensor) -> dict[str, str]:
        gradient = chain.gradients.get(node)
        return {
            "name": chain.names.full(node),
            "shape": str(node.shape),
            "value": numbers(run.value(node), most=MOST_NUMBERS),
            "gradient": "not needed" if gradient is None else numbers(gradient, most=MOST_NUMBERS),
            "norm": "" if gradient is None else f"{norm(gradient):.6g}",
        }

    tensors = [item for item in scene.items.values() if item.kind is not Kind.ONWARD]
    return {
        "moves": [told(move) for move in (*chain.forward, *chain.backward)],
        "cards": {item.id: card(item.tensor) for item in tensors},
        "weights": [card(leaf) for leaf in weights],
        "curves": _curves(chain),
    }


def _curves(chain: ChainRule) -> list[dict[str, Any]]:
    """Each state's decay as (step, power of ten), where it has one."""
    curves = []
    for number, track in enumerate(chain.run.states):
        series = Series(track, chain.gradients)
        places = np.sort(series.reached)
        places = places[
            np.unique(np.linspace(0, len(places) - 1, min(len(places), 500)).round()).astype(int)
        ]
        powers = np.log10(series.norms[places]) - np.log10(series.norms[series.reached[:1]])
        points = list(zip(series.steps[places].tolist(), powers.round(3).tolist(), strict=True))
        curves += [
            {"name": printable(series.name), "colour": state_colour(number), "points": points}
        ]
    return [curve for curve in curves if curve["points"]]
