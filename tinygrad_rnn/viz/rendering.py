"""DOT text to a picture, by the Graphviz inside pygraphviz.

It runs in a process of its own, because a layout cannot be interrupted and writes to stderr.
"""

import html
import os
import struct
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

LARGEST_PNG = 32767  # pixels a side; Graphviz shrinks anything larger without a word

PROGRAM = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
"""

# Matplotlib carries DejaVu Sans, so text is measured and drawn even where no font is installed.
FONTS = """<fontconfig>
<include ignore_missing="yes">{system}</include>
<dir>{carried}</dir>
<cachedir prefix="xdg">fontconfig</cachedir>
</fontconfig>"""


def render(source: str, kind: str) -> bytes:
    """`kind` is one of Graphviz's output formats, such as svg, png, pdf or json."""
    matplotlib = find_spec("matplotlib")
    assert matplotlib and matplotlib.origin
    carried = Path(matplotlib.origin).parent / "mpl-data" / "fonts" / "ttf"
    system = os.environ.get("FONTCONFIG_FILE", "/etc/fonts/fonts.conf")
    with tempfile.TemporaryDirectory() as folder:
        fonts = Path(folder, "fonts.conf")
        settings = FONTS.format(system=html.escape(system), carried=html.escape(str(carried)))
        fonts.write_text(settings, encoding="utf-8")
        done = subprocess.run(
            [sys.executable, "-P", "-c", PROGRAM, kind],
            input=source.encode(),
            capture_output=True,
            env=os.environ | {"FONTCONFIG_FILE": str(fonts)},
        )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        reason = said if done.returncode == 1 else f"status {done.returncode}"  # a crash is silent
        raise RuntimeError(f"Graphviz failed ({reason}). Try fewer steps.")
    if kind == "png" and max(struct.unpack(">II", done.stdout[16:24])) >= LARGEST_PNG - 1:
        raise ValueError(
            f"this picture is too large for PNG, over {LARGEST_PNG} pixels. Save it as .svg, "
            "or draw less with a window of steps, or at steps detail."
        )
    return done.stdout
