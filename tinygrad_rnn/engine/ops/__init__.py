"""The ops, each beside its backward rules.

In a rule, `g` is the gradient of the loss with respect to the op's output `y`. Rules ignore
broadcasting and dtypes: the reverse pass sees to both.
"""
