"""`tinygrad-rnn sample`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from tinygrad_rnn.cli import options, report
from tinygrad_rnn.lessons.characters import load_model


def command(
    model: Annotated[Path, Argument(help="A file from `tinygrad-rnn text --save`.")],
    prompt: options.Prompt = "",
    length: options.Length = 300,
    temperature: options.Temperature = 0.8,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Write text with a saved character model."""
    text = load_model(model).sample(prompt, length, temperature, seed)
    if as_json:
        report.print_json({"prompt": prompt, "text": text})
    else:
        report.say(text)
