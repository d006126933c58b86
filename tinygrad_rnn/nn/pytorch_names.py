"""Which names in a PyTorch state dict belong to which of a model's cells and parameters.

A name is the path through the model, as it is here. Only a built-in cell's weights differ:

    the model holds     here                PyTorch
    a cell              cell.W_f            cell.weight_ih
    a layer             lstm.cells.1.W_f    lstm.weight_ih_l1, or lstm.weight_ih_l0_reverse

Several paths lead to a tied cell or parameter. A state dict may list it under any of them.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.nn.cell import Cell
from tinygrad_rnn.nn.members import Path, follow, is_parameter, members
from tinygrad_rnn.nn.module import Module
from tinygrad_rnn.nn.pytorch_gates import BIASES, GATES, WEIGHTS
from tinygrad_rnn.nn.recurrent import Recurrent


@dataclass(frozen=True)
class CellNames:
    """The names of a cell's weights, along one path through a model."""

    cell: Cell
    owner: Path  # This leads to the cell's layer or, if it has none, to the cell itself.
    inner_path: Path = ()  # This leads on from the layer to the cell.
    suffix: str = ""  # PyTorch tells a layer's cells apart by it.

    def theirs(self, name: str) -> str:
        """PyTorch's full name for a weight such as "weight_ih"."""
        return ".".join((*self.owner, name + self.suffix))

    def ours(self, name: str) -> str:
        """The full name here of a weight such as "W_f"."""
        return ".".join((*self.owner, *self.inner_path, name))


def cells_of(owner: object, path: Path = ()) -> list[CellNames]:
    """The cells of the layer or the single cell at `path`. Anything else has none of its own."""
    if isinstance(owner, Cell):
        return [CellNames(owner, path)]
    if not isinstance(owner, Recurrent):
        return []
    found = []
    for k, cell in enumerate(owner.cells):
        layer, direction = divmod(k, owner.directions)
        suffix = f"_l{layer}_reverse" if direction == 1 else f"_l{layer}"
        found.append(CellNames(cell, path, ("cells", str(k)), suffix))
    return found


def cells_to_fill(model: Module, names: Iterable[str]) -> list[CellNames]:
    """The cells that `names` give stacked gates for, and then the built-in ones that they omit."""
    owners = {}
    for name in names:
        path = tuple(name.split("."))
        owner, keys_left = follow(model, path)
        if len(keys_left) == 1 and keys_left[0].startswith(WEIGHTS + BIASES):
            owners[path[:-1]] = owner
    found = [entry for path, owner in owners.items() for entry in cells_of(owner, path)]

    seen = {entry.cell for entry in found}
    for path, member in members(model).items():
        for entry in cells_of(member, path):
            if type(entry.cell) in GATES and entry.cell not in seen:
                found.append(entry)
                seen.add(entry.cell)
    return found


def parameters_to_fill(
    model: Module, names: Iterable[str], cells: list[CellNames]
) -> dict[str, Tensor]:
    """The parameters outside `cells`: those that `names` lead to, and then those that they omit."""
    in_cells = {
        entry.ours(name): parameter
        for entry in cells
        for name, parameter in entry.cell.named_parameters()
    }
    found = {}
    for name in names:
        member, keys_left = follow(model, tuple(name.split(".")))
        if is_parameter(member) and not keys_left and name not in in_cells:
            found[name] = member

    seen = {*in_cells.values(), *found.values()}
    for name, parameter in model.named_parameters():
        if parameter not in seen:
            found[name] = parameter
    return found
