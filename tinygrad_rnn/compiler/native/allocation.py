"""Where in its region each array lies. The bytes of an array that is dead go to the next one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from tinygrad_rnn.compiler.native.memory import whole_lines
from tinygrad_rnn.compiler.native.places import owner
from tinygrad_rnn.engine.graph import Array


def allocate(
    lasting: Iterable[Array],
    by_task: Iterable[Iterable[Array]] = (),
    *,
    elsewhere: Iterable[int] = (),
) -> tuple[list[tuple[Array, int]], int]:
    """An offset for each array behind these places, and the total size.

    `by_task` has the places that each task touches. `elsewhere` has the ids of arrays to leave out.
    """
    skipped = set(elsewhere)
    forever, *touched = (
        {id(array): array for array in map(owner, places) if id(array) not in skipped}
        for places in (lasting, *by_task)
    )
    last_use = {key: i for i, arrays in enumerate(touched) for key in arrays if key not in forever}
    offsets: dict[int, tuple[Array, int]] = {}
    free: dict[int, list[int]] = defaultdict(list)
    size = 0
    for i, arrays in enumerate([forever, *touched], start=-1):
        for key, array in arrays.items():
            if key not in offsets and free[array.nbytes]:
                offsets[key] = array, free[array.nbytes].pop()
            elif key not in offsets:
                offsets[key] = array, size
                size += whole_lines(array.nbytes)
        for key, array in arrays.items():
            if last_use.get(key) == i:
                free[array.nbytes].append(offsets[key][1])
    return list(offsets.values()), size
