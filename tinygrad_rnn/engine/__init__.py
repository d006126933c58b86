"""Reverse-mode automatic differentiation on NumPy.

The core is four files. Read them in this order:

    graph        the record that a computation leaves
    primitive    how an op is declared, and how calling it adds a node to the graph
    reverse      the chain rule, applied to the graph from its end to its start
    tensor       the class that users hold, with `+`, `*` and `backward`

Next come the ops and what is built on the core:

    ops/         each op beside its backward rules; start with `ops/essentials.py`
    loops        `scan`, the loop over time
    transforms   `grad`, `jvp`, `hessian` and the others, with `trees` for their arguments
    modes        what `no_grad` and `step` switch

`details/` holds what serves speed, safety, NumPy's conventions and the compiler. The core can be
understood without it.
"""
