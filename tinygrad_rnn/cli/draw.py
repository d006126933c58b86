"""`tinygrad-rnn draw`"""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tinygrad_rnn import viz
from tinygrad_rnn.cli import options, report
from tinygrad_rnn.lessons.demo import CHECKED_STEPS, demo
from tinygrad_rnn.lessons.networks import is_users, label
from tinygrad_rnn.viz.drawing import ENDINGS, ending_of


def command(
    cells: Annotated[
        list[str] | None,
        Argument(help="rnn, lstm, gru, or lstm-3 for a forget bias of 3. Several are compared."),
    ] = None,
    cell: Annotated[list[str] | None, Option(help="Your own cell, as FILE.py:NAME.")] = None,
    steps: Annotated[int, Option(help="The length of the sequence.")] = 3,
    hidden: options.Hidden = 16,
    detail: Annotated[str, Option(help="auto, ops, gates or steps.")] = "auto",
    window: Annotated[
        tuple[int, int] | None, Option(metavar="FIRST LAST", help="Draw only these steps.")
    ] = None,
    seed: options.Seed = 0,
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            callback=options.writable,
            help="A .svg, .png, .pdf or .dot file, or .html to step through. [default: CELL.svg]",
        ),
    ] = None,
) -> None:
    """Unroll a cell, backpropagate, check the gradients, and draw how far they get."""
    variants = [*(cells or ()), *(cell or ())]
    names = {label(variant) if is_users(variant) else variant: variant for variant in variants}
    if not variants:
        raise ValueError("name a cell: rnn, lstm, gru, or your own with --cell FILE.py:NAME")
    if len(names) < len(variants):
        raise ValueError(f"two of these cells have the same name: {', '.join(variants)}")
    output = output or Path(f"{'-'.join(names)}.svg")
    as_page = ending_of(output, (*ENDINGS, ".html")) == ".html"
    if as_page and len(names) > 1:
        raise ValueError("a page steps through one cell. To compare several, write .svg or .png.")

    runs = {name: demo(x, steps=steps, hidden=hidden, seed=seed) for name, x in names.items()}
    losses = {name: run.loss for name, run in runs.items()}
    shown = range(window[0], window[1] + 1) if window else None
    first, *others = losses.values()
    try:
        if as_page:
            save = viz.explore(first, detail=detail, steps=shown).save
        else:
            save = viz.draw(losses if others else first, detail=detail, steps=shown).save
    except ValueError as error:
        raise ValueError(_in_options(str(error))) from error

    for name, run in runs.items():
        part = f" on the first {CHECKED_STEPS} steps" * (steps > CHECKED_STEPS)
        report.say(
            f"{name}: {hidden} units over {steps} step{'s' * (steps > 1)}, "
            f"cross-entropy E = {run.loss.item():.6f}",
            f"Checked by finite differences{part}. {run.check()}",
            "",
            "The signal that reaches each step (decay: the gradient's norm over the last step's):",
            str(viz.timeline(run.loss)),
            "",
        )
    save(output)
    report.say(f"Wrote {output}")


def _in_options(message: str) -> str:
    """The library's advice, as it is spelled on the command line."""
    message = re.sub(r"detail='(\w+)'", r"--detail \1", message)
    return re.sub(
        r"steps=range\((-?\d+), (-?\d+)\)", lambda m: f"--window {m[1]} {int(m[2]) - 1}", message
    )
