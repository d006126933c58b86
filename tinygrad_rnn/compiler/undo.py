"""Putting Python values back after a run that is abandoned, so that the next run is the first."""

from __future__ import annotations

from types import CellType
from typing import Any


class Undo:
    """Variables, attributes, lists and dicts, as they were when they were noted."""

    def __init__(self) -> None:
        self._cells: list[tuple[CellType, Any]] = []
        self._entries: list[tuple[dict[Any, Any], Any, Any]] = []
        self._keys: list[tuple[dict[Any, Any], set[Any]]] = []
        self._lists: list[tuple[list[Any], list[Any]]] = []

    def note_cell(self, cell: CellType) -> None:
        self._cells.append((cell, cell.cell_contents))

    def note_entry(self, mapping: Any, key: Any) -> None:
        if isinstance(mapping, dict):
            self._entries.append((mapping, key, mapping[key]))

    def note_keys(self, mapping: Any) -> None:
        """A key that is added later is to be removed, unless it is a module that was imported."""
        if isinstance(mapping, dict) and "__spec__" not in mapping:
            self._keys.append((mapping, set(mapping)))

    def note_contents(self, container: Any) -> None:
        if isinstance(container, list):
            self._lists.append((container, list(container)))
        elif isinstance(container, dict):
            self.note_keys(container)
            self._entries += [(container, key, value) for key, value in container.items()]

    def apply(self) -> None:
        for cell, value in self._cells:
            cell.cell_contents = value
        for mapping, keys in self._keys:
            for key in mapping.keys() - keys:
                del mapping[key]
        for mapping, key, value in self._entries:
            mapping[key] = value
        for container, items in self._lists:
            container[:] = items
