"""`draw`: choose what to show of a graph, and hold the picture."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.files import FilePath, write_whole
from tinygrad_rnn.viz.graph_picture import GraphPicture
from tinygrad_rnn.viz.layout import Layout
from tinygrad_rnn.viz.naming import Names
from tinygrad_rnn.viz.rendering import render
from tinygrad_rnn.viz.scene import Scene
from tinygrad_rnn.viz.steps_picture import StepsPicture, rows_of
from tinygrad_rnn.viz.unrolling import Steps, Unrolled, nearest

DETAILS = ("auto", "ops", "gates", "steps")
ENDINGS = (".svg", ".png", ".pdf", ".dot")
MOST_NODES = 4000  # in one picture: the time of a layout grows with the square
MOST_CROSSED = 40_000  # columns that its edges pass through, which cost as much as nodes
READABLE_STEPS, READABLE_OPS, READABLE_NODES = 5, 50, 200


class Drawing:
    """A picture. `.source` is its DOT text, and Jupyter shows it inline."""

    def __init__(self, source: str, detail: str) -> None:
        self.source, self.detail = source, detail

    @cached_property
    def svg(self) -> str:
        return render(self.source, "svg").decode()

    def save(self, path: FilePath) -> None:
        """Write it as SVG, PNG, PDF or DOT, by the file's ending."""
        kind = ending_of(path)[1:]
        write_whole(path, self.source.encode() if kind == "dot" else render(self.source, kind))

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return f"<drawing at {self.detail} detail: .save(path) writes it>"


def ending_of(path: FilePath, allowed: tuple[str, ...] = ENDINGS) -> str:
    if (ending := Path(path).suffix.lower()) not in allowed:
        raise ValueError(f"cannot tell what to write to {path}: end it in {', '.join(allowed)}")
    return ending


def draw(
    output: Tensor | Mapping[str, Tensor],
    path: FilePath | None = None,
    *,
    detail: str = "auto",
    steps: Steps = None,
) -> Drawing:
    """A picture of the graph behind `output`, with its gradients once `backward()` has run.

    `detail` is "ops" (every op), "gates" (named tensors and their formulas), "steps" (each state's
    signal through time) or "auto". `steps`, such as `range(28, 31)`, keeps to those steps. A dict
    of losses compares them on one scale, at "steps" detail.
    """
    if detail not in DETAILS:
        raise ValueError(f"detail must be one of {', '.join(DETAILS)}, not {detail!r}")
    if path is not None:
        ending_of(path)
    if isinstance(output, Mapping):
        if detail not in ("auto", "steps") or not output:
            raise ValueError("a comparison takes one loss or more, and is drawn at detail='steps'")
        drawing = _draw_steps({str(title): Unrolled(x) for title, x in output.items()}, steps)
    else:
        run = Unrolled(output)
        steps = None if steps is None else run.window(steps)
        scene = None if detail == "steps" else _choose_scene(run, detail, steps)
        drawing = draw_scene(scene, Names(run)) if scene else _draw_steps({"": run}, steps)
    if path is not None:
        drawing.save(path)
    return drawing


def _choose_scene(run: Unrolled, detail: str, steps: set[int] | None) -> Scene | None:
    """The scene at that detail. For "auto", one that stays readable, or None if only bars would."""
    nodes = run.within(steps)
    if detail != "auto":
        if len(nodes) > MOST_NODES * (1 if detail == "ops" else 4):  # before the work of folding
            raise _too_large(run, detail, f"{len(nodes):,} tensors")
        return Scene(run, detail, nodes)
    if not run.steps and len(nodes) <= READABLE_OPS:
        return Scene(run, "ops", nodes)
    if run.tracks and len(steps or run.steps) > READABLE_STEPS:
        return None
    if len(nodes) <= MOST_NODES:
        scene = Scene(run, "gates", nodes)
        if len(scene.items) <= (READABLE_NODES if run.steps else READABLE_OPS):
            return scene
    return None if run.tracks else Scene(run, "ops", nearest(nodes, READABLE_OPS), cut=True)


def draw_scene(scene: Scene, names: Names, with_gradients: bool = False) -> Drawing:
    run = scene.run
    if len(scene.items) > MOST_NODES:
        raise _too_large(run, scene.detail, f"{len(scene.items):,} nodes")
    if with_gradients or _went_backward(run):
        scene.add_gradients()
    layout = Layout(scene)
    if sum(abs(x.head.column - x.tail.column) for x in layout.links) > MOST_CROSSED:
        raise _too_large(run, scene.detail, "too many long edges")
    return Drawing(GraphPicture(scene, layout, names).source, scene.detail)


def _draw_steps(runs: dict[str, Unrolled], steps: Steps) -> Drawing:
    with_gradients = all(map(_went_backward, runs.values()))
    rows = []
    for title, run in runs.items():
        rows += rows_of(run, title, run.window(steps), with_gradients)
    return Drawing(StepsPicture(rows, with_gradients).source, "steps")


def _went_backward(run: Unrolled) -> bool:
    return run.output._grad is not None and run.output.requires_grad


def _too_large(run: Unrolled, detail: str, size: str) -> ValueError:
    advice = "detail='auto', which shows the part nearest the output"
    if run.steps:
        advice = f"detail='steps', or {run.some_window()}"
    return ValueError(
        f"this graph is too large for detail={detail!r}: it has {size}, and a picture holds "
        f"{MOST_NODES:,} nodes. Use {advice}."
    )
