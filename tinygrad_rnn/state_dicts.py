"""Copying numbers out of and into named tensors, for modules and optimisers alike."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from tinygrad_rnn.engine import modes
from tinygrad_rnn.engine.details.arrays import to_array
from tinygrad_rnn.engine.details.updates import store
from tinygrad_rnn.engine.graph import Array, freeze
from tinygrad_rnn.engine.tensor import Tensor


def copy_all(tensors: Mapping[str, Tensor]) -> dict[str, Array]:
    """A copy of each tensor's numbers, by its name."""
    # They are in C order, because safetensors would scramble a transposed array.
    return {name: np.array(tensor.value, order="C") for name, tensor in tensors.items()}


def as_array(value: ArrayLike) -> Array:
    """The numbers in an array, a list, or a tensor of ours or of PyTorch's."""
    if isinstance(value, Tensor):
        return value.value
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        if tensor.is_floating_point() and tensor.element_size() < 4:
            tensor = tensor.float()  # NumPy has no bfloat16, and float32 holds it exactly.
        return np.asarray(tensor)
    return np.asarray(value)


def as_arrays(values: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Each value as an array of real numbers. The error names a value that is not one."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            raise TypeError(
                f"{name!r} holds a dict, not an array. If this is a checkpoint, pass the state "
                f"dict that is in it, such as checkpoint[{name!r}]."
            )
    arrays = {}
    for name, value in values.items():
        try:
            arrays[name] = as_array(value)
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"could not convert {name} to an array: {error}") from error
        if not np.can_cast(arrays[name].dtype, np.float64, "same_kind"):
            raise ValueError(f"could not convert {name} from {arrays[name].dtype} to real numbers")
    return arrays


def check_alike(expected: Mapping[str, tuple[int, ...]], given: Mapping[str, Array]) -> None:
    """Raise unless the arrays have the expected names and shapes, and list all that differs."""
    faults = [f"{name} is missing" for name in expected if name not in given]
    for name, array in given.items():
        if name not in expected:
            faults.append(f"{name!r} is unexpected")
        elif array.shape != expected[name]:
            faults.append(f"{name} has shape {array.shape} instead of {expected[name]}")
    if faults:
        raise ValueError(f"the arrays do not fit: {'; '.join(faults)}")


def checked_arrays(
    tensors: Mapping[str, Tensor], values: Mapping[str, ArrayLike]
) -> dict[Tensor, Array]:
    """For each tensor, the value of its name as a read-only array of its own shape and dtype."""
    arrays = as_arrays(values)
    check_alike({name: tensor.shape for name, tensor in tensors.items()}, arrays)
    return {
        tensor: freeze(to_array(arrays[name], tensor.dtype)) for name, tensor in tensors.items()
    }


def write_all(arrays: Mapping[Tensor, Array]) -> None:
    """Give each tensor its checked array. Ctrl-C leaves either all of them changed or none."""
    if modes.current.get().recorder:  # `tg.jit` must see each write. It stores them together later.
        for tensor, array in arrays.items():
            tensor.data = array
    else:
        store(list(arrays), list(arrays.values()))


def assign_all(tensors: Mapping[str, Tensor], values: Mapping[str, ArrayLike]) -> None:
    """Give each tensor the value of its name. All are checked before any is changed."""
    write_all(checked_arrays(tensors, values))
