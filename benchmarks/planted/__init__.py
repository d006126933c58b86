"""Backward rules in PyTorch and JAX, each once right and once with a planted fault.

pairs       the form of such a pair
formulas    pairs that are built in both frameworks
particular  pairs whose fault exists in one framework only
held_out    pairs that were written after the checker was finished
"""
