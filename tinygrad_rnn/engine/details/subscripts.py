"""Reading the subscripts of `einsum`, such as "ij,jk->ik", in which each letter names an axis."""

import re
from collections.abc import Sequence
from string import ascii_letters

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


def explicit_subscripts(subscripts: str, ndims: Sequence[int]) -> str:
    """The same subscripts with the output written out, and with letters in the place of `...`.

    >>> explicit_subscripts("...j, jk", [3, 2])
    'abj,jk->abk'
    """
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    if not all(_TERM.fullmatch(term) for term in [*terms, output]):
        raise _refusal(subscripts, "each term must be letters, with at most one '...'")
    if len(terms) != len(ndims):
        raise _refusal(subscripts, f"it names {len(terms)} operand(s), but got {len(ndims)}")

    unnamed = []  # For each operand, how many axes its `...` stands for.
    for term, ndim in zip(terms, ndims, strict=True):
        count = ndim - len(term.replace("...", ""))
        if count < 0 or (count > 0 and "..." not in term):
            raise _refusal(subscripts, f"{term!r} does not fit an operand with {ndim} axes")
        unnamed.append(count)
    unused = "".join(letter for letter in ascii_letters if letter not in subscripts)
    if max(unnamed) > len(unused):
        raise _refusal(subscripts, f"it has more than {len(ascii_letters)} different axes")
    batch = unused[: max(unnamed)]

    if not arrow:  # As in NumPy, the output has the letters that occur once, in sorted order.
        once = [letter for letter in inputs if letter.isalpha() and inputs.count(letter) == 1]
        output = "..." + "".join(sorted(once))
    if batch and "..." not in output:
        raise _refusal(subscripts, "the output needs a '...' too")
    for letter in output.replace("...", ""):
        if letter not in inputs or output.count(letter) > 1:
            raise _refusal(subscripts, f"{letter} must be in an input, and once in the output")

    # Broadcasting counts axes from the right, so a shorter `...` takes the last letters.
    terms = [
        term.replace("...", batch[len(batch) - count :])
        for term, count in zip(terms, unnamed, strict=True)
    ]
    return f"{','.join(terms)}->{output.replace('...', batch)}"


def terms_of(subscripts: str) -> tuple[list[str], str]:
    """The letters of each input, and those of the output, from explicit subscripts."""
    inputs, output = subscripts.split("->")
    return inputs.split(","), output


def axis_lengths(terms: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """The length for each letter. Between operands, an axis of length 1 is broadcast."""
    lengths: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for letter, length in zip(term, shape, strict=True):
            if length != shape[term.index(letter)]:
                raise ValueError(f"the axes {letter} of {term!r} differ, so it has no diagonal")
            if lengths.get(letter, 1) == 1:
                lengths[letter] = length
            elif length not in (1, lengths[letter]):
                raise ValueError(f"axis {letter} has the lengths {lengths[letter]} and {length}")
    return lengths


def _refusal(subscripts: str, reason: str) -> ValueError:
    return ValueError(f"einsum of {subscripts!r}: {reason}.")
