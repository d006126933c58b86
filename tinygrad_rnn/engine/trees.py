"""Arguments that are tuples, lists or dicts of arrays, such as a state or a set of weights."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tinygrad_rnn.engine.graph import Node


def _is_branch(tree: Any) -> bool:
    # A list of numbers is an array, written out.
    return isinstance(tree, tuple | dict) or (isinstance(tree, list) and _holds_arrays(tree))


def _holds_arrays(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_holds_arrays, x))
    return isinstance(x, Node | np.ndarray | dict)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers, with `function` applied to everything in them."""
    if not _is_branch(tree):
        return function(tree)
    if isinstance(tree, dict):
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    rebuild = getattr(tree, "_make", type(tree))  # a named tuple is built by _make
    return rebuild(map_leaves(function, branch) for branch in tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
