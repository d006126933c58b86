"""`tinygrad-rnn decay`"""

from typing import Annotated

from typer import Option

from tinygrad_rnn.cli import options, report
from tinygrad_rnn.engine.graph import Array
from tinygrad_rnn.lessons import plots, published
from tinygrad_rnn.lessons.decay import Decay, decay


def command(
    cell: options.Cells = None,
    steps: Annotated[int, Option(help="The length of a sequence.")] = 60,
    hidden: options.Hidden = 16,
    starts: options.Starts = 5,
    sequences: Annotated[int, Option(help="How many sequences each network reads.")] = 20,
    seed: options.Seed = 0,
    output: options.Output = None,
    as_json: options.Json = False,
) -> None:
    """Measure how much of the gradient reaches the first step of untrained networks."""
    variants = options.variants(cell)
    report.say_which_are_unseeded(variants)
    with report.progress_bar("Backpropagating") as progress:
        results = decay(
            variants,
            steps=steps,
            hidden=hidden,
            starts=starts,
            sequences=sequences,
            seed=seed,
            progress=progress,
        )
    if as_json:
        report.print_json({"results": results, "steps": steps, "hidden": hidden, "seed": seed})
    else:
        report.say(
            f"The gradient at step 1 over the gradient at step {steps}, before training.",
            f"The mean of {starts} network(s) of {hidden} units, on {sequences} sequence(s) each.",
        )
        header = ["cell", "signal at h", "range of networks", "published", "other states"]
        report.print_table(header, map(_row, results))
        if any(result.published for result in results):
            report.say(published.CREDIT)
    if output:
        report.save_plot(plots.plot_decay(results), output)


def _row(result: Decay) -> list[str]:
    others = [(name, curves) for name, curves in result.curves.items() if name != result.state]
    signal = f"{result.signal:.1e}"
    if result.state != "h":
        signal += f" at {result.state}"
    return [
        result.variant,
        signal,
        report.span(result.signals, ".1e"),
        report.optional(result.published, ".1e"),
        ", ".join(_first_signal(name, curves) for name, curves in others),
    ]


def _first_signal(name: str, curves: Array) -> str:
    signal = curves[:, 0].mean()
    return f"{name} {signal:.1e}" if signal else f"{name} 0"
