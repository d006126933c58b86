"""Arguments that are tuples, lists or dicts of arrays, such as a state or a set of weights."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_rnn.engine.graph import Node


def _holds_arrays(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_holds_arrays, x))
    return isinstance(x, Node | np.ndarray | dict)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers, with `function` applied to everything in them."""
    if isinstance(tree, tuple):
        mapped = [map_leaves(function, branch) for branch in tree]
        return tree._make(mapped) if hasattr(tree, "_make") else tuple(mapped)  # keeps its names
    if isinstance(tree, dict):
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    if isinstance(tree, list) and _holds_arrays(tree):  # a list of numbers is an array, written out
        return [map_leaves(function, branch) for branch in tree]
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
