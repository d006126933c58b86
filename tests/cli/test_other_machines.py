"""The commands work where output is not UTF-8, and where workers inherit nothing."""

import io
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tinygrad_rnn import __version__
from tinygrad_rnn.cli import COMMANDS, main
from tinygrad_rnn.lessons.starts import all_cores

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_op.py"
QUICK = "--updates 2 --starts 1 --workers 1"
TINY_TEXT = "--hidden 4 --batch 2 --steps 2 --updates 1"


@pytest.fixture(params=["cp1252", "ascii"])
def run(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("verse.txt").write_text("ветер по морю\n" * 20, "cp1251")
    Path("table.csv").write_text("\n".join(["Tržby", *map(str, range(40))]), "utf-8")

    def run(line, *more):
        pipe = io.TextIOWrapper(io.BytesIO(), request.param)
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(sys, "stdout", pipe)
            patch.setattr(sys, "stderr", pipe)
            main([*line.split(), *more])
        pipe.seek(0)
        return stop.value.code, pipe.read()

    return run


def test_check_keeps_its_diagnosis_and_its_status(run):
    status, out = run("check --examples 3", f"{EXAMPLE}:faulty_softplus")
    assert status == 1
    assert "the backward rule of faulty_softplus is wrong" in out
    assert "?" not in out and "\\u" not in out


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("draw lstm -o a.dot", "No wrong gradient"),
        ("decay --cell gru --starts 1 --sequences 1", "Matej"),
        (f"memory --cell rnn --gaps 2 {QUICK}", "95% interval"),
        (f"delay --steps 2 --delays 1 {QUICK}", "accuracy"),
        (f"forecast table.csv --window 2 {QUICK}", "40 rows"),
        ("--version", f"tinygrad-rnn {__version__}\n"),
        *[(f"{command} --help", "--seed") for command in COMMANDS],
    ],
)
def test_commands_print_to_any_pipe(run, line, expected):
    status, out = run(line)
    assert status == 0
    assert expected in out
    assert "\\u" not in out


def test_letters_that_a_pipe_lacks_are_written_as_their_codes(run):
    status, out = run(f"text verse.txt --encoding cp1251 {TINY_TEXT} --save model")
    assert status == 0
    assert "as read: ветер по морю\n" in out.encode().decode("unicode_escape")
    assert run("sample model --length 0 --prompt по") == (0, "\\u043f\\u043e\n")


@pytest.mark.skipif(os.name != "posix", reason="LC_ALL has no effect on Windows")
def test_the_c_locale_with_arguments_beyond_ascii(tmp_path):
    (tmp_path / "т.csv").write_text("\n".join(["Tržby", *map(str, range(9))]), "utf-8")
    done = subprocess.run(
        [sys.executable, "-m", "tinygrad_rnn", "forecast", "т.csv", "--column", "tržby"],
        cwd=tmp_path,
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        capture_output=True,
        encoding="ascii",
    )
    assert done.returncode == 2
    assert "'Trzby' is too short" in done.stderr


def test_workers_ignore_ctrl_c_without_inheriting_that():
    def handler_of_a_worker():  # From this thread, the parent's own handler cannot be changed.
        with all_cores(2) as pool:
            return pool.submit(signal.getsignal, signal.SIGINT).result()

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(handler_of_a_worker).result() == signal.SIG_IGN
