"""`tinygrad-rnn check`: property tests of the built-in ops and cells, or of a user's own."""

from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tinygrad_rnn.lessons.user_code import load_object
from tinygrad_rnn.testing import GradientError, NothingChecked
from tinygrad_rnn.testing.diagnosis import printable


def command(
    target: Annotated[
        str | None,
        typer.Argument(help="FILE.py:NAME of your op or cell, or one built-in op or cell."),
    ] = None,
    signature: Annotated[
        str | None, typer.Option(help="Your op's shapes, such as '(m,k),(k,n)->(m,n)'.")
    ] = None,
    domain: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="The range of your op's inputs.  [default: -3 3]"),
    ] = None,
    order: Annotated[int, typer.Option(min=1, max=3, help="The highest derivative.")] = 2,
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
    table = Table("op or cell", *[f"order {k + 1}" for k in range(order)], box=None)
    console, notes, failed = Console(highlight=False), [], False
    for name, cases in _rows(target, signature, domain).items():
        row = [Text(name)]
        for level in range(1, order + 1):
            try:
                with console.status(Text(f"{name}, order {level}")):
                    count = check_cases(cases, order=level, settings=settings, seed=seed)
                row.append(Text(f"ok, {count} cases", "green"))
                continue
            except NothingChecked:
                raise
            except GradientError as error:
                row.append(Text("WRONG", "bold red"))
                notes.append(f"{name}: {error}")
                failed = True
            except Exception as error:
                if level == 1 or not isinstance(error, TypeError):
                    raise ValueError(
                        f"{name} raised {type(error).__name__}: {printable(error, 400)}. If it "
                        "needs certain shapes or values, give --signature or --domain."
                    ) from error
                row.append(Text("not available"))  # a rule in plain NumPy is no fault
                notes.append(f"{name}: {printable(error, 400)}")
            break
        table.add_row(*row)
    console.print(table)
    for note in notes:
        print(f"\n{note}")
    if failed:
        raise typer.Exit(1)


def _rows(
    target: str | None, signature: str | None, domain: tuple[float, float] | None
) -> dict[str, Any]:
    """The strategy behind each row of the table."""
    from tinygrad_rnn.testing.catalogue import CELLS, OPS
    from tinygrad_rnn.testing.properties import cases_for
    from tinygrad_rnn.testing.values import DOMAIN

    if target and ".py" in target:
        name = printable(target.rpartition(":")[2])
        return {name: cases_for(load_object(target), signature, domain or DOMAIN)}
    if signature or domain:
        raise ValueError("--signature and --domain describe your own op. Name it as FILE.py:NAME.")
    rows = OPS | CELLS
    if target is None:
        return rows
    spellings = (target.lower(), f"{target.lower()}cell")
    if chosen := {key: row for key, row in rows.items() if key.split()[0].lower() in spellings}:
        return chosen
    raise ValueError(f"there is no op or cell {target!r}. Name your own as FILE.py:NAME.")
