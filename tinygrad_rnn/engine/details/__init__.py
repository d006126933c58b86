"""What the core leaves to others. None of it is needed to understand the core.

For calculus
    broadcasting     summing a gradient over the copies that broadcasting made
    sums             adding up gradients, with sparse ones and in place
    higher_order     running rules on Tensors, for gradients of gradients
    paths            the part of a graph that lies between some inputs and an output
For calling an op
    declarations     checking an op's rules
    binding          sorting a call's arguments
    settings         widths, counts and shifts as plain numbers
    subscripts       reading the subscripts of `einsum`
    results          checking what an op computed
    arrays           private copies of users' numbers
    leaves           the value of a new leaf
For behaving like an array
    array_methods    `.shape`, `.sum()`, indexing and most operators
    conversions      leaving the graph: `.item()`, `float()`, printing and pickling
    numpy_protocols  NumPy's functions on Tensors
    other_spellings  what to write for PyTorch's methods, functions and settings
For pictures and timelines
    steps            counting time steps on from a state, also after `detach`
For changing a value safely
    updates          `.data`, `.grad` and `+=`
    data_view        the array that a leaf's `.data` returns
    guards           refusing a reverse pass that would be wrong
    messages         how errors name a tensor
    draws            undoing random draws
"""
