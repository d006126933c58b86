"""Running PyTorch code in another dtype, the same way each time, and putting everything back."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from tinygrad_rnn.engine.trees import Tree, leaves
from tinygrad_rnn.testing.results import NothingChecked


def has_slopes(x: object) -> bool:
    """Whether `x` is a tensor of floats or of complex numbers."""
    return isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex())


def in_precision_of(dtype: torch.dtype, precision: torch.dtype) -> torch.dtype:
    """What `dtype` becomes when floats are `precision`."""
    if dtype.is_complex:
        return precision.to_complex()
    return precision if dtype.is_floating_point else dtype


@contextmanager
def global_settings(precision: torch.dtype) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(precision)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if "torch._dynamo" in sys.modules:  # Code under `torch.compile` runs as it is written.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


class Casts(TorchDispatchMode):
    """Under this mode a cast to any float dtype, such as `x.float()`, is one to `precision`.

    It also sees the backward pass. Floats that come from elsewhere, as from NumPy, may still be
    narrower than float64, and their dtypes are noted.
    """

    def __init__(self, precision: torch.dtype) -> None:
        super().__init__()
        self.precision = precision
        self.dtypes = {precision}

    def __torch_dispatch__(
        self,
        op: Callable[..., Tree],
        types: object,
        args: Sequence[Tree] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Tree:
        kwargs = dict(kwargs or {})
        if kwargs.get("dtype") is not None and self.precision == torch.float64:
            kwargs["dtype"] = in_precision_of(kwargs["dtype"], self.precision)
        result = op(*args, **kwargs)
        self.dtypes.update(x.dtype for x in leaves([args, result]) if has_slopes(x))
        return result


class SavedTensor(NamedTuple):
    tensor: torch.Tensor
    data: torch.Tensor
    grad: torch.Tensor | None


class CapturedState(TorchFunctionMode):
    """The tensors, modules and random generators that a function uses beyond its arguments.

    While `capturing`, each is saved just before its first use. A tensor's `.data` is then replaced
    by a copy in `precision`, so that nothing is written to the user's memory.
    """

    def __init__(self, precision: torch.dtype) -> None:
        super().__init__()
        self.precision = precision
        self.tensors: dict[int, SavedTensor] = {}  # These dicts are by id, as `==` is elementwise.
        self.names: dict[int, str] = {}  # The names of parameters in their modules.
        self._seen: dict[int, torch.Tensor] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}  # A module's dict or list, and a copy.
        self._generators = {torch.default_generator: torch.get_rng_state()}

    @contextmanager
    def capturing(self, arguments: Tree) -> Iterator[None]:
        self._note_as_seen(arguments)

        def before_forward(module: torch.nn.Module, inputs: Tree) -> None:
            self.capture_module(module)

        def before_new_parameter(module: torch.nn.Module, name: str, value: object) -> None:
            self._save_contents(module._parameters)

        def before_new_buffer(module: torch.nn.Module, name: str, value: object) -> None:
            self._save_contents(module._buffers)

        hooks = torch.nn.modules.module
        with (
            hooks.register_module_forward_pre_hook(before_forward),
            hooks.register_module_parameter_registration_hook(before_new_parameter),
            hooks.register_module_buffer_registration_hook(before_new_buffer),
            self,
        ):
            yield

    def __torch_function__(
        self,
        function: Callable[..., Tree],
        types: object,
        args: Sequence[Tree] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Tree:
        for x in leaves([args, kwargs]):
            if isinstance(x, torch.Tensor):
                self._capture_tensor(x)
            elif isinstance(x, torch.Generator) and x not in self._generators:
                self._generators[x] = x.get_state()
        result = function(*args, **(kwargs or {}))
        self._note_as_seen(result)
        return result

    def _note_as_seen(self, tree: Tree) -> None:
        self._seen.update({id(x): x for x in leaves(tree) if isinstance(x, torch.Tensor)})

    def capture_module(self, module: torch.nn.Module) -> None:
        """A forward pass may set a module's attributes, such as a cache or a running mean."""
        if id(vars(module)) in self._containers:
            return
        if any(map(torch.nn.parameter.is_lazy, module.parameters())):
            raise NothingChecked("nothing could be checked: a module is lazy. Call it once first.")
        for part in module.modules():
            self._save_contents(vars(part))
            for name, attribute in vars(part).items():
                # `functional_call` may have replaced these two for now, so they are saved only
                # when something is assigned to them.
                if isinstance(attribute, dict | list) and name not in ("_parameters", "_buffers"):
                    self._save_contents(attribute)
        for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
            if name in self.names.values():  # Another module of a closure has this name too.
                name = f"{name} of {type(module).__name__} {len(self.names)}"
            self.names.setdefault(id(tensor), name)
            self._capture_tensor(tensor)

    def _save_contents(self, container: dict[Any, Any] | list[Any]) -> None:
        if id(container) not in self._containers:
            self._containers[id(container)] = (container, copy.copy(container))

    def _capture_tensor(self, tensor: torch.Tensor) -> None:
        is_made_by_a_transform = torch.func.debug_unwrap(tensor) is not tensor  # Such as `vmap`.
        if id(tensor) in self._seen or is_made_by_a_transform:
            return
        self._seen[id(tensor)] = tensor
        with torch._C._DisableFuncTorch():  # Transforms forbid the use of `.data`.
            saved = SavedTensor(tensor, tensor.data, tensor.grad if tensor.is_leaf else None)
            self.tensors[id(tensor)] = saved
            self._give_a_copy(saved)

    def _give_a_copy(self, saved: SavedTensor) -> None:
        dtype = in_precision_of(saved.data.dtype, self.precision)
        saved.tensor.grad = None
        saved.tensor.data = saved.data.to(dtype, copy=True)

    def keep_only(self, ids: set[int]) -> None:
        self.restore()
        self.tensors = {key: saved for key, saved in self.tensors.items() if key in ids}
        self._seen.clear()

    def reset(self) -> None:
        """Undo what a call has changed, so that the next one starts from the same state."""
        self._restore_modules_and_generators()
        for saved in self.tensors.values():
            self._give_a_copy(saved)

    def restore(self) -> None:
        self._restore_modules_and_generators()
        for tensor, data, grad in self.tensors.values():
            tensor.grad = None  # A gradient must have the dtype of its tensor.
            tensor.data = data
            tensor.grad = grad

    def _restore_modules_and_generators(self) -> None:
        for container, contents in self._containers.values():
            if isinstance(container, list):
                container[:] = contents
                continue
            # A module's dict is never emptied, as Ctrl-C could leave it so.
            container.update(contents)
            for key in container.keys() - contents.keys():
                del container[key]
        for generator, state in self._generators.items():
            generator.set_state(state)
