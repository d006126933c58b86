"""Reverse-mode automatic differentiation on NumPy. Read the files in this order:

modes       what `no_grad` and `step` switch
graph       the record that running a model leaves
primitive   how an op is declared, and how calling it adds to the record
ops/        the ops, each beside its backward rules
reverse     the chain rule, applied to the record from the end to the start
tensor      the class that users hold (with `data_view` and `numpy_bridge`)
transforms  `grad`, `jvp`, `hessian` and their kin (with `trees`)
losses      cross-entropy and squared error
"""
