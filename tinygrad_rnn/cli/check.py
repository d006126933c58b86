"""`tinygrad-rnn check`: property tests of the built-in ops and cells, or of a user's own."""

from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tinygrad_rnn.cli.streams import as_printed
from tinygrad_rnn.lessons.user_code import load_object
from tinygrad_rnn.testing import GradientError, NothingChecked
from tinygrad_rnn.testing.diagnosis import brief
from tinygrad_rnn.testing.frameworks.choosing import OWN, framework_of_source

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from tinygrad_rnn.testing.cases import Case


def command(
    target: Annotated[
        str | None,
        typer.Argument(
            help="FILE.py:NAME of your op, cell, PyTorch or JAX code; or a built-in op or cell."
        ),
    ] = None,
    signature: Annotated[
        str | None, typer.Option(help='The shapes of your op, such as "(m,k),(k,n)->(m,n)".')
    ] = None,
    domain: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="LOW HIGH",
            help="The range of your op's inputs.  [default: -3 3; also -50 50 for PyTorch and JAX]",
        ),
    ] = None,
    framework: Annotated[
        str | None,
        typer.Option(help="torch, jax or tinygrad_rnn.  [default: the one that your code uses]"),
    ] = None,
    order: Annotated[
        int | None,
        typer.Option(
            min=1, max=3, help="The highest derivative.  [default: 2; 1 for PyTorch and JAX]"
        ),
    ] = None,
    examples: Annotated[int, typer.Option(min=1, help="Drawn cases for each row.")] = 25,
    seed: int = 0,
) -> None:
    """Check gradients by finite differences on drawn inputs. Exits 1 if one is wrong."""
    from tinygrad_rnn.testing.extra import hypothesis
    from tinygrad_rnn.testing.properties import check_cases

    settings = hypothesis.settings(
        max_examples=examples,
        database=None,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    rows, framework = _rows(target, signature, domain, framework)
    if order is None:
        # Many rules in PyTorch and JAX are not meant to be differentiated again.
        order = 2 if framework == OWN else 1
    table = Table("op or cell", "cases", *[f"order {k + 1}" for k in range(order)], box=None)
    console = Console(highlight=False)
    notes, failed = [], False
    with TemporaryDirectory() as cache:
        # Hypothesis would otherwise write its files into the user's folder.
        hypothesis.configuration.set_hypothesis_home_dir(cache)
        try:
            for name, cases in rows.items():
                check = partial(check_cases, cases, settings=settings, seed=seed)
                with console.status(Text(name)):
                    count, passed, error = _highest_order(name, check, order)
                marks = [Text("ok", "green") for _ in range(passed)]
                if isinstance(error, GradientError):
                    marks.append(Text("WRONG", "bold red"))
                    notes.append(f"{name}: {error}")
                    failed = True
                elif error:  # A rule in plain NumPy has no derivative, and that is no fault.
                    marks.append(Text("not available"))
                    notes.append(f"{name}: {brief(error, 400)}")
                table.add_row(Text(as_printed(name)), str(count or ""), *marks)
        finally:
            hypothesis.configuration.set_hypothesis_home_dir(None)
    console.print(table)
    for note in notes:
        print(f"\n{note}")
    if failed:
        raise typer.Exit(1)


def _highest_order(
    name: str, check: Callable[..., int], order: int
) -> tuple[int, int, Exception | None]:
    """How many cases passed, up to which order, and what stopped the next one."""
    problem = None
    for level in range(order, 0, -1):  # Each order includes the ones below it.
        try:
            return check(order=level), level, problem
        except NothingChecked:
            raise
        except Exception as error:
            problem = error
    if not isinstance(problem, GradientError):
        raise ValueError(
            f"{name} raised {type(problem).__name__}: {brief(problem, 400).rstrip('.')}. If it "
            "needs certain shapes or values, give --signature or --domain. If it is written for "
            "another framework, give --framework."
        ) from problem
    return 0, 0, problem


def _rows(
    target: str | None,
    signature: str | None,
    domain: tuple[float, float] | None,
    framework: str | None,
) -> "tuple[dict[str, SearchStrategy[Case]], str]":
    """The strategy behind each row of the table, and the framework that the rows are checked in."""
    from tinygrad_rnn.testing.catalogue import CELLS, OPS
    from tinygrad_rnn.testing.properties import cases_for

    if target and ".py" in target:
        name = brief(target.rpartition(":")[2])
        f = load_object(target)
        framework = framework or framework_of_source(f)
        return {name: cases_for(f, signature, domain, framework=framework, name=name)}, framework
    if signature or domain or framework:
        raise ValueError(
            "--signature, --domain and --framework describe your own op. Name it as FILE.py:NAME."
        )
    rows = OPS | CELLS
    if target is None:
        return rows, OWN
    spellings = (target.lower(), f"{target.lower()}cell")
    chosen = {key: row for key, row in rows.items() if key.split()[0].lower() in spellings}
    if chosen:
        return chosen, OWN
    raise ValueError(f"there is no op or cell {target!r}. Name your own as FILE.py:NAME.")
