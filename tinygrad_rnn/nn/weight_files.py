"""Weights on disk, as safetensors: named arrays and a little text, and nothing that runs."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.files import FilePath, write_whole
from tinygrad_rnn.nn.layers import Dropout
from tinygrad_rnn.nn.module import Module
from tinygrad_rnn.state_dicts import assign_all, copy_all

if TYPE_CHECKING:
    from tinygrad_rnn.optim import Optimizer

FORMAT_VERSION = 1
OPTIMIZER = "optimizer/"  # begins the names of the optimiser's arrays


def save(
    module: Module,
    path: FilePath,
    optimizer: Optimizer | None = None,
    *,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Write the weights and, given the optimiser, all that a run needs to go on bit for bit.

    `metadata` is anything of yours that JSON can hold, such as a vocabulary. A save that is
    interrupted leaves the old file whole.
    """
    from safetensors.numpy import save as serialise

    tensors = _tensors(module, optimizer)
    header = {
        "format_version": FORMAT_VERSION,
        "metadata": dict(metadata or {}),
        "optimizer": optimizer and _identify(optimizer, module),
        "dropout": {name: rng.bit_generator.state for name, rng in _generators(module).items()},
    }
    text = {key: json.dumps(value, default=_plain) for key, value in header.items()}
    write_whole(path, serialise(copy_all(tensors), metadata=text))


def load(module: Module, path: FilePath, optimizer: Optimizer | None = None) -> dict[str, Any]:
    """Fill a module, and its optimiser, from a file. Returns the metadata saved with it.

    If anything does not fit, the error says what, and nothing is changed.
    """
    tensors = _tensors(module, optimizer)
    with _opened(path) as (file, header):
        metadata = dict(header["metadata"])
        if optimizer and header["optimizer"] != (mine := _identify(optimizer, module)):
            saved = header["optimizer"] or "none"
            raise ValueError(
                f"its optimiser is {saved}, but this one is {mine}. Build it alike, or leave it "
                "out to load the weights alone."
            )
        generators = {k: rng for k, rng in _generators(module).items() if k in header["dropout"]}
        for name, rng in generators.items():
            copy.deepcopy(rng).bit_generator.state = header["dropout"][name]  # a trial
        names = [name for name in file.offset_keys() if optimizer or not name.startswith(OPTIMIZER)]
        assign_all(tensors, {name: file.get_tensor(name) for name in names})
    for name, rng in generators.items():
        rng.bit_generator.state = header["dropout"][name]
    return metadata


def read_metadata(path: FilePath) -> dict[str, Any]:
    """The metadata alone, for when it says what module to build."""
    with _opened(path) as (_, header):
        return dict(header["metadata"])


@contextmanager
def _opened(path: FilePath) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The file and its header. Whatever goes wrong inside is reported with the file's name."""
    from safetensors import SafetensorError, safe_open

    try:
        with open(path, "rb"), safe_open(path, "numpy") as file:  # open() words its errors better
            text = file.metadata() or {}
            if (version := int(text.get("format_version", 0))) > FORMAT_VERSION:
                raise ValueError(
                    f"its format is version {version}, and this tinygrad_rnn reads up to "
                    f"{FORMAT_VERSION}. Upgrade tinygrad-rnn."
                )
            header: dict[str, Any] = {"metadata": {}, "optimizer": None, "dropout": {}}
            if version:  # otherwise another program wrote it, and only its arrays count
                header |= {key: json.loads(text[key]) for key in header if key in text}
            yield file, header
    except SafetensorError as error:
        raise ValueError(
            f"cannot load {path}: it is truncated, damaged or not a safetensors file ({error})"
        ) from error
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"cannot load {path}: {error}") from error


def _tensors(module: Module, optimizer: Optimizer | None) -> dict[str, Tensor]:
    if not isinstance(module, Module):
        raise TypeError(f"pass the module itself, not a {type(module).__name__}, and then the path")
    state = optimizer.state() if optimizer else {}
    return dict(module.named_parameters()) | {OPTIMIZER + k: t for k, t in state.items()}


def _identify(optimizer: Optimizer, module: Module) -> str:
    """Its kind, settings and parameters: its state means nothing to one that differs in these."""
    names = {parameter: name for name, parameter in module.named_parameters()}
    if any(p not in names for p in optimizer.params):
        raise ValueError(
            f"the optimiser updates parameters that are not in this {type(module).__name__}. Pass "
            "a module that holds them all."
        )
    updated = ", ".join(names[p] for p in optimizer.params)
    return f"{type(optimizer).__name__} with {optimizer.settings()} on {updated}"


def _generators(module: Module) -> dict[str, np.random.Generator]:
    return {name: m.rng for name, m in module.named_modules() if isinstance(m, Dropout)}


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"metadata is saved as JSON, which cannot hold a {type(value).__name__}")
    return value.tolist()
