import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tinygrad_rnn.cli import main, report

HERE = "--workers 1 --starts 2"
CELL = """
import tinygrad_rnn as tg
from tinygrad_rnn import nn

class Leaky(nn.Cell):  # it names nothing, and takes no batch
    def __init__(self, input_size, hidden_size, rng=None):
        super().__init__(input_size, hidden_size, rng=rng)
        self.W, self.b = self.new_gate()

    def forward(self, x, h):
        return 0.5 * h + tg.tanh(self.W[:, self.hidden_size:] @ x + self.b)
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(CELL)
    Path("verse.txt").write_text("[red]море\x1b[0m $x^$\r\n" * 20, "utf-8-sig", newline="")
    cells = [f"{2000 + i};{-200 if i == 20 else i % 4},0" for i in range(80)]
    Path("table.csv").write_text("\n".join(["Year;[b]$\\x$", *cells]))

    def run(line, status=0):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        out, err = capsys.readouterr()
        assert exit.value.code == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return run


def is_png(path):
    return Path(path).read_bytes().startswith(b"\x89PNG")


def test_decay_with_a_users_cell(run):
    results = run("decay --steps 11 --sequences 2 --starts 2 --cell mine.py:Leaky --json")[
        "results"
    ]
    assert [r["variant"] for r in results] == ["rnn", "lstm-1", "lstm-3", "gru", "Leaky"]
    assert results[-1]["signal"] == pytest.approx(0.5**10)


def test_decay_shows_the_published_figure_with_its_credit(run):
    out = run("decay --cell lstm --starts 1 -o plot.png")
    assert "1.6e-03" in out and "Žalmánek" in out and is_png("plot.png")


def test_memory_gives_the_same_in_worker_processes(run):
    line = "memory --cell rnn,mine.py:Leaky --gaps 3 --updates 600 --starts 2 --json"
    results = run(f"{line} --workers 2")["results"]
    assert results == run(f"{line} --workers 1")["results"]
    counts = [(r["variant"], r["gap"], r["learned"], r["starts"]) for r in results]
    assert counts == [("rnn", 3, 2, 2), ("Leaky", 3, 2, 2)]


def test_memory_table_and_plot(run):
    out = run(f"memory --cell rnn --gaps 2 --updates 80 --init chrono {HERE} -o plot.svg")
    assert "2 of 2" in out and "34% to 100%" in out and "published" not in out
    assert "<svg" in Path("plot.svg").read_text()


def test_it_says_how_to_go_faster(capsys, monkeypatch):
    monkeypatch.setattr(report, "find_spec", lambda name: None)
    report.suggest_numba()
    assert capsys.readouterr() == (
        "",
        'To train many times faster: pip install "tinygrad-rnn[fast]"\n',
    )


def test_delay_sweeps_the_rate(run):
    out = run(f"delay --steps 3 --delays 1 --lr 0.1,1e-9 --updates 150 {HERE} -o plot.png")
    rows = [line.split() for line in out.splitlines() if "%" in line][1:]
    assert rows[0][:3] == ["0.1", "1", "100%"] and rows[1][0] == "1e-09" and rows[1][2] != "100%"
    assert is_png("plot.png")


def test_forecast_of_a_table(run):
    line = f"forecast table.csv --missing -200 --updates 20 {HERE}"
    result = run(f"{line} --json")
    assert (result["rows"], result["missing"], result["rmse"]["seasonal"]) == (80, 1, 0)
    assert result["rmse"]["last"] == pytest.approx(np.sqrt(3))
    out = run(f"{line} -o plot.png")
    assert out.startswith("[b]$\\x$: 80 rows, from 2000 to 2079.") and is_png("plot.png")
    assert "Missing values: 1." in out and "A baseline wins" in out
    assert f"Next value, after 2079: {result['next']:.6g}" in out


def test_text_is_saved_resumed_and_sampled(run):
    small = "--hidden 8 --batch 4 --steps 3 --updates 5"
    out = run(f"text verse.txt {small} --save model -o plot.png")
    assert "[red]море\\x1b[0m" in out and "\x1b" not in out and is_png("plot.png")
    resumed = run("text verse.txt --resume model --updates 3 --prompt море --json")
    assert (resumed["characters"], resumed["results"][0]["updates"]) == (380, 8)
    assert run("sample model --prompt море --json")["text"] == resumed["results"][0]["sample"]
    assert "--hidden 8, not 9" in run("text verse.txt --resume model --hidden 9", 2)
    compared = run(f"text verse.txt {small} --compare --length 0 --json")["results"]
    assert [r["variant"] for r in compared] == ["rnn", "lstm-0", "lstm-3", "gru"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("decay --cell lsmt", "no cell 'lsmt'"),
        ("decay --cell mine.py:tg", "not a subclass of nn.Cell"),
        ("decay --steps 1000000", "steps must be from 2 to 5,000"),
        ("decay --starts 0", "starts must be from 1"),
        ("decay -o plot.doc", "ends in .png"),
        ("decay -o no/plot.png", "folder does not exist"),
        (f"memory --gaps 10,x {HERE}", "--gaps takes whole numbers"),
        (f"memory --init zeros {HERE}", "glorot or chrono"),
        (f"memory --lr nan {HERE}", "must be above 0"),
        (f"delay --delays 30 {HERE}", "a delay must be from 0 to 29"),
        ("forecast nowhere.csv", "there is no file nowhere.csv"),
        ("forecast --column T", "name the file"),
        ("text verse.txt --encoding ascii", "--encoding"),
        ("text verse.txt --save verse.txt", "would overwrite"),
        ("text verse.txt --compare --save model", "one model"),
        ("text verse.txt --prompt Q", "never seen the characters 'Q'"),
        ("sample verse.txt", "not a safetensors file"),
    ],
)
def test_bad_input_gets_one_line(run, line, message):
    err = run(line, 2)
    assert message in err and err.count("\n") == 1


@pytest.mark.skipif(os.name != "posix", reason="it signals a process group")
def test_ctrl_c_stops_the_workers_and_prints_nothing(run):
    mark = "if multiprocessing.parent_process(): open('began', 'w')"
    Path("mine.py").write_text(f"import multiprocessing\n{mark}\n{CELL}")
    line = "-m tinygrad_rnn delay --cell mine.py:Leaky --updates 99999999 --workers 2"
    with subprocess.Popen(
        [sys.executable, *line.split()],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # If a shell runs the tests in the background, they inherit that Ctrl-C is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not Path("began").exists() and process.poll() is None:
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGINT)
        try:
            _, err = process.communicate(timeout=60)  # The pipe closes with the last worker.
        finally:
            process.kill()
    assert (process.returncode, err.strip()) == (130, "")


def test_a_wrong_encoding_shows_in_the_first_lines(run):
    Path("tale.txt").write_text("\nPushkin\n" + "ветер по морю\n" * 20, "cp1251")
    assert "cp1251 or koi8-r for Russian" in run("text tale.txt", 2)
    line = "text tale.txt --hidden 4 --batch 2 --steps 2 --updates 1 --encoding"
    first, second, *_ = run(f"{line} cp1252").splitlines()
    assert first.endswith("as read: Pushkin") and second.endswith(": âåòåð ïî ìîðþ")
    assert run(f"{line} cp1251 --json")["first_line"] == "Pushkin"


def test_a_placeholder_is_skipped_or_kept_as_the_user_says(run):
    line = f"forecast table.csv --updates 2 {HERE}"
    assert "pass --missing -200. If it is a real value, pass --keep -200." in run(line, 2)
    assert run(f"{line} --keep -200 --json")["missing"] == 0


def test_it_says_when_the_seed_cannot_reach_a_cell(run, capsys):
    Path("mine.py").write_text(CELL.replace(", rng=None", "").replace(", rng=rng", ""))
    report.say_which_are_unseeded(["rnn", "mine.py:Leaky"])
    assert capsys.readouterr().err.startswith("Leaky takes no rng, so --seed does not reach")
