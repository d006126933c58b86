"""The names of a user's arguments, for messages."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tinygrad_rnn.engine.trees import Path, Tree, leaves_with_paths
from tinygrad_rnn.testing.diagnosis import brief_name


class Label(NamedTuple):
    """How a failure refers to one input or parameter."""

    argument: int | str  # For `GradientError.argument`: a position, or a parameter's name.
    text: str  # For the message, such as `state[1]`.


def input_labels(f: Callable[..., Any], inputs: tuple[Tree, ...]) -> list[Label]:
    """A label for each leaf of the inputs."""
    return labels_at(f, [path for path, _ in leaves_with_paths(inputs)])


def labels_at(f: Callable[..., Any], paths: Iterable[Path]) -> list[Label]:
    """A label for each path, which starts with the position of an argument."""
    names = [parameter.name for parameter in _positional_parameters(f)]
    labels = []
    for position, *keys in paths:
        text = names[position] if position < len(names) else f"input{position}"
        for key in keys:
            text += f"[{key!r}]"
        labels.append(Label(position, brief_name(text)))
    return labels


def name_of(f: object, fallback: str) -> str:
    """What source should call a user's function."""
    name = getattr(f, "__name__", "")
    return name if name.isidentifier() else fallback


def count_required_arguments(f: Callable[..., Any]) -> int:
    return len([p for p in _positional_parameters(f) if p.default is p.empty])


def count_arguments_to_draw(f: Callable[..., Any]) -> int:
    count = count_required_arguments(f)
    if count == 0:
        raise ValueError('cannot tell how many arguments f takes. Give a signature, as "(n),(n)".')
    return count


def refuse_inputs_in_one_tuple(f: Callable[..., Any], inputs: tuple[Tree, ...]) -> None:
    """PyTorch's and JAX's own checkers take the inputs that way."""
    if len(inputs) == 1 and type(inputs[0]) is tuple and count_required_arguments(f) > 1:
        raise TypeError("give each input by itself: gradcheck(f, a, b), not gradcheck(f, (a, b))")


def _positional_parameters(f: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those of a function, an op or a module, even if it is wrapped by `tg.jit`."""
    try:
        parameters = inspect.signature(getattr(inspect.unwrap(f), "forward", f)).parameters
    except ValueError:  # Some of NumPy's functions do not tell their parameters.
        return []
    return [p for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
