"""What to write in the place of a method, function or setting that PyTorch has and we lack."""

from collections.abc import Collection
from typing import NoReturn

_ELEMENTWISE = (
    "abs cos exp expm1 log log1p relu sigmoid sign sin sqrt tanh"  # These take only the tensor.
)
METHODS = {
    **{name: f"tg.{name}(t)" for name in _ELEMENTWISE.split()},
    **{name: f"tg.{name}(t, axis=axis)" for name in ("softmax", "log_softmax", "logsumexp")},
    **{name: f"tg.{name}(t, other)" for name in ("maximum", "minimum", "logaddexp", "outer")},
    # Leaving the graph.
    "numpy": "t.data",
    "tolist": "t.data.tolist()",
    "clone": "t.copy()",
    # Devices, dtypes and gradients.
    **dict.fromkeys(["cpu", "cuda", "contiguous"], "just t: every Tensor is a NumPy array"),
    **dict.fromkeys(["to", "type"], "t.astype(dtype): there are no devices"),
    "device": "nothing: there are no devices",
    "type_as": "t.astype(other.dtype)",
    "float": "t.astype(np.float32)",
    "double": "t.astype(np.float64)",
    "long": "t.astype(np.int64)",
    "int": "t.astype(np.int32)",
    "bool": "t.astype(bool)",
    "requires_grad_": "tg.Parameter(t.data), or t.requires_grad = True",
    "retain_grad": "nothing: every tensor keeps its .grad",
    "grad_fn": "t.op",
    "is_leaf": "t.op is None",
    "detach_": "t = t.detach()",
    # Shapes.
    "dim": "t.ndim",
    "numel": "t.size",
    "t": "t.T",
    "mT": "t.swapaxes(-1, -2)",
    "view": "t.reshape(shape)",
    **dict.fromkeys(["view_as", "reshape_as"], "t.reshape(other.shape)"),
    "ravel": "t.flatten()",
    "permute": "t.transpose(axes)",
    "unsqueeze": "np.expand_dims(t, axis), or t[None]",
    "expand": "tg.broadcast_to(t, shape)",
    "expand_as": "tg.broadcast_to(t, other.shape)",
    "chunk": "tg.split(t, count, axis=axis)",
    "split": "tg.split(t, count, axis=axis), with the number of parts and not their size",
    "unbind": "list(t), which cuts along axis 0",
    "narrow": "a slice, such as t[:, start:end]",
    "index_select": "an index, such as t[:, indices]",
    "masked_select": "t[mask]",
    "gather": "tg.take_along_axis(t, indices, axis=axis)",
    "flip": "tg.flip(t, axis=axis)",
    "roll": "tg.roll(t, shift, axis=axis)",
    "tile": "tg.tile(t, reps)",
    "repeat_interleave": "t.repeat(repeats, axis=axis)",
    "new_zeros": "np.zeros(shape, t.dtype)",
    "new_ones": "np.ones(shape, t.dtype)",
    # Arithmetic.
    "add": "t + other",
    "sub": "t - other",
    "mul": "t * other",
    "div": "t / other",
    "neg": "-t",
    "pow": "t ** exponent",
    "square": "t ** 2",
    "rsqrt": "t ** -0.5",
    "reciprocal": "1 / t",
    **dict.fromkeys(["matmul", "mm", "bmm", "mv"], "t @ other"),
    **dict.fromkeys(["clamp", "clip"], "tg.clip(t, min, max)"),
    "clamp_min": "tg.maximum(t, min)",
    "clamp_max": "tg.minimum(t, max)",
    "where": "tg.where(condition, t, other)",
    **dict.fromkeys(["masked_fill", "masked_fill_"], "t = tg.where(mask, value, t)"),
    "norm": "tg.linalg.norm(t, axis=axis)",
    "amax": "t.max(axis=axis)",
    "amin": "t.min(axis=axis)",
    "argmin": "(-t).argmax(axis=axis)",
    "eq": "t == other",
    "ne": "t != other",
    "lt": "t < other",
    "le": "t <= other",
    "gt": "t > other",
    "ge": "t >= other",
    "any": "(t != 0).max()",
    "all": "(t != 0).min()",
    "isnan": "np.isnan(t)",
    "isfinite": "np.isfinite(t)",
    # Changing a leaf.
    "zero_": "t.data = 0",
    **dict.fromkeys(["fill_", "copy_"], "t.data = value"),
    "add_": "t.data += other",
    "sub_": "t.data -= other",
    "mul_": "t.data *= other",
    "div_": "t.data /= other",
    "clamp_": "t.data = np.clip(t.data, min, max)",
    "uniform_": "t.data = rng.uniform(low, high, t.shape)",
    "normal_": "t.data = rng.normal(mean, std, t.shape)",
}
FUNCTIONS = {
    **{name: f"np.{name}: ops take arrays" for name in ("zeros", "ones", "eye", "arange")},
    **{name: f"np.{name}(t)" for name in ("zeros_like", "ones_like")},
    **dict.fromkeys(["tensor", "from_numpy"], "tg.Tensor(data)"),
    **dict.fromkeys(["cat", "concatenate"], "tg.concat(parts, axis=axis)"),
    "randn": "rng.normal(size=shape), with rng = np.random.default_rng(seed)",
    "manual_seed": "rng=seed in each layer's arguments",
    "gradcheck": "tg.testing.gradcheck",
    **{name: METHODS[name] for name in ("chunk", "clamp", "gather", "norm", "unsqueeze")},
}
SETTINGS = {
    "dim": "axis",
    "dims": "axis",
    "keepdim": "keepdims",
    "correction": "ddof",
    "unbiased": "ddof",
}


class Missing:
    """An attribute that only says what to write, so `hasattr` still answers False.

    A `__getattr__` method could do the same, but it would slow down every other attribute.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, tensor: object, owner: type | None = None) -> "Missing":
        if tensor is None:
            return self  # Tools such as `help` read every attribute of the class.
        raise AttributeError(f"a Tensor has no .{self.name}. Write {METHODS[self.name]}.")


def refuse_function(name: str) -> NoReturn:
    message = f"module 'tinygrad_rnn' has no attribute {name!r}"
    if name in FUNCTIONS:
        message += f". Write {FUNCTIONS[name]}."
    raise AttributeError(message)


def refuse_setting(op: str, name: str, known: Collection[str]) -> NoReturn:
    if SETTINGS.get(name) in known:
        advice = f"Write `{SETTINGS[name]}=`, as in NumPy."
    elif name == "dtype":
        advice = "Convert its input with .astype(dtype)."
    elif known:
        advice = f"Its settings are {', '.join(known)}."
    else:
        advice = "It has no settings."
    raise TypeError(f"{op} does not take `{name}`. {advice}")
