"""Checking gradients that PyTorch or JAX computes, with the same comparison as the engine's.

interface       what the checker asks of a framework
choosing        which framework a function is written in
claims          a call as claims that `compare` can test
checker         the check, with `failures` for its messages
drawing         drawn cases for `check_gradients`, with `module_inputs`. It needs Hypothesis.

Only these files import a framework, and each is imported only when its framework is used:

torch_adapter   PyTorch, with `torch_call` to run it and `torch_state` to put everything back
jax_adapter     JAX
"""
