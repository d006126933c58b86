"""Pairs whose fault exists in one framework only. `faulty` chooses the twin."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

from planted.pairs import Pair, torch_rule


def twins(name, framework, build, *arguments, **options):
    return Pair(name, framework, build(faulty=False), build(faulty=True), *arguments, **options)


def kernel_on_raw_memory(faulty):
    def backward(g, y, x):
        if not faulty:
            x = x.contiguous()
        in_memory_order = x.as_strided((x.numel(),), (1,))
        return 2 * g * in_memory_order.view(x.shape)

    return torch_rule(lambda x: x * x, backward)


def scaled_in_place(faulty):
    return torch_rule(lambda x: 3 * x, lambda g, y, x: g.mul_(3) if faulty else g * 3)


def reusing_a_buffer(faulty):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = 2 * x
            return x * x

        @staticmethod
        def backward(ctx, g):
            return ctx.slope.mul_(g).clone() if faulty else ctx.slope * g

    return Square.apply


def skipping_unneeded_gradients(faulty):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a * b

        @staticmethod
        def backward(ctx, g):
            a, b = ctx.saved_tensors
            da = g * b if ctx.needs_input_grad[0] else None
            db = g * a if ctx.needs_input_grad[0 if faulty else 1] else None
            return da, db

    return Product.apply


def with_unused_outputs(faulty):
    class SinAndCos(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(x)
            return x.sin(), x.cos()

        @staticmethod
        def backward(ctx, g_sin, g_cos):
            (x,) = ctx.saved_tensors
            if not faulty:
                g_sin = 0 if g_sin is None else g_sin
                g_cos = 0 if g_cos is None else g_cos
            return g_sin * x.cos() - g_cos * x.sin()

    return SinAndCos.apply


def through_numpy_in_float32(faulty):
    def forward(x):
        return torch.from_numpy(np.sin(x.detach().numpy().astype(np.float32))).to(x.dtype)

    factor = 1.01 if faulty else 1
    return torch_rule(forward, lambda g, y, x: factor * g * x.cos())


def log1p_by_its_jvp(faulty):
    f = jax.custom_jvp(lambda x: jnp.log1p(x * x))
    f.defjvps(lambda tangent, y, x: tangent * 2 * x / (1 + (x if faulty else x * x)))
    return f


def forward_pass_of_its_own(faulty):
    f = jax.custom_vjp(lambda x: jnp.sin(x) + 1)
    f.defvjp(lambda x: (jnp.sin(x) + (0 if faulty else 1), x), lambda x, g: (g * jnp.cos(x),))
    return f


def weights_in_a_dict(faulty):
    def backward(saved, g):
        weights, x = saved
        gradients = {"scale": g * x, "shift": g}
        if faulty:
            gradients = {"scale": g, "shift": g * x}
        return gradients, g * weights["scale"]

    f = jax.custom_vjp(lambda weights, x: weights["scale"] * x + weights["shift"])
    f.defvjp(lambda weights, x: (f(weights, x), (weights, x)), backward)
    return lambda scale, shift, x: f({"scale": scale, "shift": shift}, x)


def scan_with_a_float32_state(faulty):
    def step(h, x):
        kept = jax.lax.stop_gradient(h) if faulty else h
        h = jnp.tanh(0.9 * kept + x)
        return h, h

    return lambda xs: jax.lax.scan(step, jnp.zeros(xs.shape[1], jnp.float32), xs)[1]


PAIRS = [
    twins(
        "square: a non-contiguous input",
        "torch",
        kernel_on_raw_memory,
        [(4, 5)],
        revealing=[np.array([[1.0, 2.0], [3.0, 4.0]]).T],
    ),
    twins("scale: changes the upstream gradient", "torch", scaled_in_place, [(4, 5)]),
    twins("square: changes what was saved", "torch", reusing_a_buffer, [(4, 5)]),
    twins("product: needs_input_grad", "torch", skipping_unneeded_gradients, [(4,), (4,)]),
    twins("sin and cos: an unused output", "torch", with_unused_outputs, [(4, 5)]),
    twins("float32 sin in NumPy: off by 1%", "torch", through_numpy_in_float32, [(4,)], "(n)"),
    twins("custom_jvp: x for x²", "jax", log1p_by_its_jvp, [(4, 5)]),
    twins("custom_vjp: another forward value", "jax", forward_pass_of_its_own, [(4, 5)]),
    twins("dict of weights: swapped", "jax", weights_in_a_dict, [(4,)] * 3, "(n),(n),(n)"),
    twins("float32 scan: stop_gradient", "jax", scan_with_a_float32_state, [(5, 3)], "(t,n)"),
]
