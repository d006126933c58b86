"""Turning gradients into better weights.

`.data` and `.grad` are NumPy arrays here, except under `tg.jit`, where they are Tensors and the
same lines are recorded. That is why all that changes from step to step is held in Tensors.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tinygrad_rnn.engine.details.messages import describe
from tinygrad_rnn.engine.graph import Array, Value
from tinygrad_rnn.engine.ops.logic import require
from tinygrad_rnn.engine.tensor import Parameter, Tensor
from tinygrad_rnn.replacements import ReplacementWatch
from tinygrad_rnn.state_dicts import assign_all, copy_all

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "clip_grad_norm"]

_FLOAT64 = np.finfo(np.float64)


class Optimizer:
    """What optimisers share. A subclass writes `step`, and lists what it remembers in `state`.

    >>> class SignDescent(optim.Optimizer):
    ...     def step(self):
    ...         for p in self.params:
    ...             p.data = p.data - self.lr * np.sign(p.grad)
    >>> w = tg.Parameter(1.0)
    >>> (100 * w).backward()
    >>> SignDescent([w], lr=0.25).step()
    >>> w.item()
    0.75
    """

    def __init__(self, params: Iterable[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        self.params = _distinct(params, type(self).__name__)
        self._replacements = ReplacementWatch(self.params)
        self.weight_decay = _setting("weight_decay", weight_decay)
        self._lr = Tensor(0.0, name="lr")
        self.lr = lr

    @property
    def lr(self) -> Value:
        """The learning rate. Assign to it to follow a schedule.

        >>> optimizer = optim.SGD([tg.Parameter(1.0)], lr=0.5)
        >>> optimizer.lr *= 0.1
        >>> optimizer.lr
        0.05
        """
        return _as_number(self._lr.data)

    @lr.setter
    def lr(self, lr: Value) -> None:
        require((lr >= 0) & (lr < np.inf), lr, message="lr must be finite and at least 0, not {}")
        self._lr.data = lr

    def step(self) -> None:
        """Update every parameter that has a gradient.

        >>> w = tg.Parameter(3.0)
        >>> (w * w).backward()
        >>> optim.SGD([w], lr=0.25).step()
        >>> w.item()
        1.5
        """
        raise NotImplementedError(f"{type(self).__name__} needs a step method")

    def zero_grad(self) -> None:
        """Set every parameter's `.grad` to `None`, or the next `backward()` would add to it.

        >>> w = tg.Parameter(3.0)
        >>> (w * w).backward()
        >>> optim.SGD([w], lr=0.1).zero_grad()
        >>> w.grad is None
        True
        """
        self._replacements.check()
        for p in self.params:
            p.grad = None

    def state(self) -> dict[str, Tensor]:
        """All that changes as it runs: what `nn.save` keeps, so that a run can be resumed.

        >>> list(optim.Adam([tg.Parameter(1.0)]).state())
        ['lr', 'updates', 'm.0', 'v.0']
        """
        return {"lr": self._lr}

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, but for the parameters and the rate.

        >>> optim.SGD([tg.Parameter(1.0)], lr=0.1, momentum=0.9).settings()
        {'momentum': 0.9, 'weight_decay': 0.0}
        """
        return {"weight_decay": self.weight_decay}

    def state_dict(self) -> dict[str, Array]:
        """A copy of the numbers in `state()`.

        >>> optim.SGD([tg.Parameter(1.0)], lr=0.1).state_dict()
        {'lr': array(0.1)}
        """
        return copy_all(self.state())

    def load_state_dict(self, state_dict: Mapping[str, ArrayLike]) -> None:
        """Set all of `state()` or, if a name or a shape does not fit, none of it.

        >>> optimizer = optim.SGD([tg.Parameter(1.0)], lr=0.1)
        >>> optimizer.load_state_dict({"lr": 0.5})
        >>> optimizer.lr
        0.5
        """
        assign_all(self.state(), state_dict)

    def _gradient(self, p: Tensor) -> Value:
        """The gradient, with weight decay added."""
        if self.weight_decay:
            return p.grad + self.weight_decay * p.data
        return p.grad

    def _zeros(self, label: str) -> list[Tensor]:
        """A Tensor of zeros for each parameter."""
        return [Tensor(np.zeros_like(p), name=f"{label}_{p.name or 'p'}") for p in self.params]

    def __repr__(self) -> str:
        shown = {"lr": self.lr, **self.settings()}
        return f"{type(self).__name__}({', '.join(f'{k}={v}' for k, v in shown.items())})"


class SGD(Optimizer):
    """Step against the gradient or, with momentum, against a fading sum of the gradients.

    >>> w = tg.Parameter(0.0)
    >>> optimizer = optim.SGD([w], lr=0.1, momentum=0.5)
    >>> for _ in range(50):
    ...     optimizer.zero_grad()
    ...     ((w - 3) ** 2).backward()
    ...     optimizer.step()
    >>> round(w.item(), 3)
    3.0
    """

    def __init__(
        self, params: Iterable[Tensor], lr: float, momentum: float = 0, *, weight_decay: float = 0
    ) -> None:
        super().__init__(params, lr, weight_decay)
        self.velocities: list[Tensor] = []
        self.momentum = momentum

    @property
    def momentum(self) -> float:
        """The share of the velocity that is kept at each step. With 0 there are no velocities."""
        return self._momentum

    @momentum.setter
    def momentum(self, momentum: float) -> None:
        self._momentum = _setting("momentum", momentum, below=1)
        if momentum and not self.velocities:
            self.velocities = self._zeros("velocity")

    def step(self) -> None:
        self._replacements.check()
        lr = _in_each_dtype(self._lr.data, self.params)
        for i, p in enumerate(self.params):
            if p.grad is not None:
                g = self._gradient(p)
                if self.momentum:
                    velocity = self.velocities[i]
                    velocity.data = self.momentum * velocity.data + g
                    g = velocity.data
                p.data = p.data - lr[p.dtype] * g

    def state(self) -> dict[str, Tensor]:
        if not self.momentum:
            return super().state()
        return super().state() | _numbered("velocity", self.velocities)

    def settings(self) -> dict[str, Any]:
        return {"momentum": self.momentum, **super().settings()}


class Adam(Optimizer):
    """Step by the gradient's running mean `m` over the root of its running mean square `v`.

    The step is about `lr` however small the gradient is, so even a faint signal moves a weight.

    >>> w = tg.Parameter(0.0)
    >>> (0.001 * w).backward()
    >>> optim.Adam([w], lr=0.1).step()
    >>> round(w.item(), 3)
    -0.1
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, lr, weight_decay)
        self.betas = tuple(_setting("each of betas", beta, below=1) for beta in betas)
        self.eps = _setting("eps", eps)
        self.m = self._zeros("m")
        self.v = self._zeros("v")
        # Each parameter has its own count of updates, since one with no gradient is skipped.
        self.updates = Tensor(np.zeros(len(self.params)), name="updates")

    def step(self) -> None:
        self._replacements.check()
        beta1, beta2 = self.betas
        has_gradient = np.array([p.grad is not None for p in self.params])
        self.updates.data = self.updates.data + has_gradient

        # Means that start at 0 fall short by the factor 1 − βᵗ. Correcting the rate and ε for that
        # is the same as correcting every element of m and v.
        t = np.maximum(self.updates.data, 1)
        root = np.sqrt(1 - beta2**t)
        lr = _in_each_dtype(self._lr.data * root / (1 - beta1**t), self.params)
        eps = _in_each_dtype(self.eps * root, self.params)

        for i, (p, m, v) in enumerate(zip(self.params, self.m, self.v, strict=True)):
            if p.grad is not None:
                g = self._gradient(p)
                m.data = beta1 * m.data + (1 - beta1) * g
                v.data = beta2 * v.data + (1 - beta2) * g * g
                p.data = p.data - lr[p.dtype][i] * m.data / (np.sqrt(v.data) + eps[p.dtype][i])

    def state(self) -> dict[str, Tensor]:
        means = _numbered("m", self.m) | _numbered("v", self.v)
        return super().state() | {"updates": self.updates} | means

    def settings(self) -> dict[str, Any]:
        return {"betas": self.betas, "eps": self.eps, **super().settings()}


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly: p ← (1 − lr · weight_decay) p.

    Adam adds the decay to the gradient, and so divides it by the root of `v` with the rest.

    >>> w = tg.Parameter(1.0)
    >>> w.grad = 0.0
    >>> optim.AdamW([w], lr=0.1, weight_decay=0.5).step()
    >>> w.item()
    0.95
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 0.001,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)

    def step(self) -> None:
        self._replacements.check()
        kept = _in_each_dtype(1 - self._lr.data * self.weight_decay, self.params)
        for p in self.params:
            if p.grad is not None:
                p.data = kept[p.dtype] * p.data
        super().step()

    def _gradient(self, p: Tensor) -> Value:
        return p.grad


def clip_grad_norm(params: Iterable[Tensor], max_norm: Value) -> Value:
    """Shrink all the gradients together, g ← g · min(1, max_norm / ‖g‖). Returns ‖g‖ as it was.

    >>> w = tg.Parameter([0.0, 0.0])
    >>> w.grad = [30.0, 40.0]
    >>> optim.clip_grad_norm([w], max_norm=5)
    50.0
    >>> w.grad
    array([3., 4.])
    """
    require(max_norm > 0, max_norm, message="max_norm must be above 0, not {}")
    params = [p for p in _distinct(params, "clip_grad_norm") if p.grad is not None]
    if not params:
        return 0.0
    norm = _norm(np.concatenate([p.grad.reshape(-1) for p in params]))
    require(
        norm < np.inf,
        norm,
        message="the gradient's norm is {}, which cannot be clipped. Look for NaN in the data, or "
        "lower the learning rate; tg.diagnose(loss) finds where it began",
    )
    limit = np.minimum(max_norm, _FLOAT64.max)  # An infinite limit would give ∞ / ∞ below.
    scale = _in_each_dtype(limit / np.maximum(norm, limit), params)
    for p in params:
        p.grad = p.grad * scale[p.dtype]
    return _as_number(norm)


def _norm(x: Value) -> Value:
    """√Σx², even where x² overflows or vanishes, as a recurrent network's gradients do."""
    if x.dtype == np.float32:  # The square of any float32 fits in a float64.
        return np.sqrt(np.sum(np.square(x.astype(np.float64))))
    largest = np.clip(np.max(np.abs(x)), _FLOAT64.tiny, _FLOAT64.max)
    return largest * np.sqrt(np.sum(np.square(x / largest)))


def _in_each_dtype(value: Value, params: list[Tensor]) -> dict[np.dtype[Any], Value]:
    """`value` in each parameter's dtype, so that a float32 update stays in float32."""
    dtypes = dict.fromkeys(p.dtype for p in params)  # This lists each one once.
    return {dtype: value.astype(dtype) for dtype in dtypes}


def _distinct(params: Iterable[Tensor], caller: str) -> list[Tensor]:
    """Each parameter once, though several modules may share it."""
    if isinstance(params, Iterable) and not isinstance(params, Tensor):
        listed = list(params)
    else:
        listed = [params]
    if not listed:
        raise ValueError(f"{caller} got no parameters. Pass model.parameters().")
    for p in listed:
        if not isinstance(p, Tensor) or p.op:
            shown = f"the result {describe(p)}" if isinstance(p, Tensor) else type(p).__name__
            raise TypeError(f"{caller} takes parameters, not {shown}. Pass model.parameters().")
        if not p.requires_grad and not isinstance(p, Parameter):  # A Parameter may be frozen.
            raise ValueError(f"{caller}: {describe(p)} gets no gradient. Make it a tg.Parameter.")
    return list(dict.fromkeys(listed))


def _setting(name: str, value: float, below: float = np.inf) -> float:
    if not 0 <= value < below:
        raise ValueError(f"{name} must be at least 0 and below {below}, not {value}")
    return float(value)


def _numbered(label: str, tensors: list[Tensor]) -> dict[str, Tensor]:
    return {f"{label}.{i}": tensor for i, tensor in enumerate(tensors)}


def _as_number(x: Value) -> Value:
    """A Python float, except under `tg.jit`, where the value must stay a Tensor."""
    return x if isinstance(x, Tensor) else float(x)
