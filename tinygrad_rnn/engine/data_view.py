"""What a leaf's `.data` returns.

Backward rules read the values that the forward pass saw, so those must never change. Yet
`p.data -= step` and `p.data[0] = 3` should work. This view takes such a write, makes it on a copy,
and gives the copy to the leaf.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tinygrad_rnn.engine.graph import Array, value_of


class DataView(np.ndarray[Any, Any]):
    leaf: Any = None  # arrays that NumPy derives from the view have none, and are ordinary
    path: tuple[Any, ...] = ()  # the indices that lead from the leaf's array to this part
    written = False

    @staticmethod
    def of(leaf: Any, part: Array, path: tuple[Any, ...] = ()) -> DataView:
        view = part.view(DataView)
        view.leaf, view.path = leaf, path
        return view

    def _part_of(self, whole: Array) -> Array:
        return reduce(operator.getitem, self.path, whole)

    def _write(self, change: Callable[[Array], object]) -> Array:
        if self.leaf is None:
            change(np.asarray(self))
            return self
        whole = self.leaf._value.copy()
        change(self._part_of(whole))
        self.leaf.data, self.written = whole, True
        return DataView.of(self.leaf, self._part_of(self.leaf._value), self.path)

    def _now(self) -> Array:
        """After a write, a view that the user still holds must read the leaf's new array."""
        return self._part_of(self.leaf._value) if self.written else np.asarray(self)

    def __getitem__(self, index: Any) -> Any:
        part = self._now()[index]
        if self.leaf is not None and np.may_share_memory(part, self._now()):
            return DataView.of(self.leaf, part, (*self.path, index))
        return part

    def __setitem__(self, index: Any, value: Any) -> None:
        self._write(lambda target: target.__setitem__(index, _plain(value)))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        call = getattr(ufunc, method)
        target = args[0] if method == "at" else options.get("out", [None])[0]
        if not isinstance(target, DataView):
            return call(*[a._now() if isinstance(a, DataView) else a for a in args], **options)

        def change(array: Array) -> None:
            plain = [array if a is target else _plain(a) for a in args]
            call(*plain, **options | ({} if method == "at" else {"out": array}))

        return target._write(change)

    def __repr__(self) -> str:
        return repr(self._now())


def _plain(x: Any) -> Any:
    return x._now() if isinstance(x, DataView) else value_of(x)
