"""An explanation as a LaTeX document. It needs only pdflatex and amsmath.

The explanation is written as usual, but with a mark before and after each name, so that a name is
never taken for a word or a symbol. Every character that is not known here is escaped.
"""

import re
import unicodedata

from tinygrad_rnn.engine.tensor import Tensor
from tinygrad_rnn.formulas import SUBSCRIPTED
from tinygrad_rnn.viz.structure.naming import TensorNames

START, END = "\x02", "\x03"  # No name holds these, since its control codes are spelled out.

PREAMBLE = r"""\documentclass{article}
\usepackage{amsmath}
\addtolength{\textwidth}{4cm}
\addtolength{\oddsidemargin}{-2cm}
\begin{document}
\raggedright
\setlength{\parskip}{5pt}
\setlength{\lineskip}{3pt}"""

SYMBOLS = {
    "⊙": r"\odot ",
    "·": r"\cdot ",
    "−": "-",
    "≤": r"\le ",
    "≠": r"\ne ",
    "→": r"\to ",
    "‖": r"\Vert ",
    "…": r"\dots ",
    "²": "{}^{2}",
    "ᵀ": r"{}^{\top}",
    "′": r"{}^{\prime}",
    ",": r",\allowbreak ",
    "+=": r"\mathrel{{+}{=}}",
}
SYMBOLS |= {sign: sign for sign in "+-=<>/()[]:;."}
GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"  # Those for which LaTeX has a command.
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030c\u0327", "`'^~\"vc", strict=True))

NAME = f"{START}[^{END}]*{END}"
TOKEN = re.compile(
    rf"""
      ∂(?P<upper>{NAME})/∂(?P<lower>{NAME}(?:\[[0,\ ]+\])?|ε)   # a derivative
    | (?P<name>{NAME})
    | \^(?P<power>[\d.]+(?![\d.e]))
    | (?P<digits>\d[\d.]*)(?:e(?P<exponent>[+-]\d+))?
    | (?P<words>\ ?[A-Za-z_]\w*(?:\ [A-Za-z_]\w*)*\ ?)
    | \+= | .
    """,
    re.VERBOSE | re.ASCII,
)


class MarkedNames(TensorNames):
    def full(self, node: Tensor) -> str:
        return START + super().full(node) + END


def as_document(lines: list[str]) -> str:
    """The lines of an explanation that was written with `MarkedNames`."""
    paragraphs = [_paragraph(line) for line in lines if line]
    return "\n\n".join([PREAMBLE, *paragraphs, "\\end{document}\n"])


def _paragraph(line: str) -> str:
    content = line.lstrip(" ")
    indent = (len(line) - len(content)) // 2
    has_formula = START in content
    if indent == 0 and not content.endswith("."):  # It is a heading, and not a sentence.
        heading = _in_math(content) if has_formula else _text(content)
        return rf"\subsection*{{{heading}}}"
    body = _in_math(content) if has_formula else rf"\emph{{{_text(content)}}}"
    return rf"\hangindent={indent + 2}em \hspace*{{{indent}em}}{body}"


def _in_math(content: str) -> str:
    return rf"$\displaystyle {_math(content)}$"


def _math(content: str) -> str:
    return TOKEN.sub(_token, content)


def _token(match: re.Match[str]) -> str:
    if match["upper"]:
        return rf"\frac{{\partial {_math(match['upper'])}}}{{\partial {_math(match['lower'])}}}"
    if match["name"]:
        return _name(match["name"][1:-1])
    if match["power"]:
        return f"{{}}^{{{match['power']}}}"
    if match["exponent"]:
        return rf"{match['digits']}{{\times}}10^{{{int(match['exponent'])}}}"
    if match["digits"]:
        return match["digits"]
    if match["words"]:
        return rf"\text{{{_text(match['words'])}}}"
    if match[0] == " ":
        return r"\, "
    return SYMBOLS.get(match[0]) or _letter(match[0])


def _name(name: str) -> str:
    """`h₂` and `W_f` get subscripts, a single letter is a variable, and a word stays a word."""
    if detached := re.fullmatch(r"detach\((.+)\)", name):
        return rf"\text{{detach}}({_name(detached[1])})"
    stem = name.rstrip("₋₀₁₂₃₄₅₆₇₈₉") or name
    step = unicodedata.normalize("NFKC", name.removeprefix(stem)).replace("−", "-")
    subscripts = [step] if step else []
    if parts := SUBSCRIPTED.fullmatch(stem):
        stem = parts["letter"]
        subscripts.insert(0, parts["subscript"])
    written = _letter(stem) if len(stem) == 1 else rf"\text{{{_text(stem)}}}"
    if subscripts:
        return f"{{{written}}}_{{{','.join(subscripts)}}}"
    return written


def _letter(character: str) -> str:
    """One character in a formula."""
    if character.isascii() and character.isalpha():
        return character
    if character in GREEK_LETTERS:
        name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
        return f"\\{name.title() if character.isupper() else name.lower()} "
    return rf"\text{{{_text(character)}}}"


def _text(words: str) -> str:
    return "".join(map(_escaped, words))


def _escaped(character: str) -> str:
    """One character in running text. One that pdflatex's own fonts lack shows as its code."""
    if character.isascii():
        if character.isalnum() or character in " .,:()[]=+/":
            return character
        return rf"\texttt{{\symbol{{{ord(character)}}}}}"  # The typewriter font has all of ASCII.
    if character in GREEK_LETTERS:
        return f"${_letter(character)}$"
    if character in SYMBOLS:
        return f"${SYMBOLS[character]}$"
    if character in "₀₁₂₃₄₅₆₇₈₉":
        return f"${{}}_{{{unicodedata.digit(character)}}}$"
    decomposed = unicodedata.normalize("NFD", character)
    letter, accent = decomposed[0], decomposed[1:]
    if letter.isascii() and letter.isalpha() and accent in ACCENTS:
        return f"\\{ACCENTS[accent]}{{{letter}}}"
    return rf"\texttt{{U+{ord(character):04X}}}"
