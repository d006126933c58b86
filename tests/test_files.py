import os
import signal
import subprocess
import sys

import pytest

from tinygrad_rnn.files import write_whole


@pytest.fixture
def old(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


def test_it_replaces_a_file_through_a_link_and_keeps_its_permissions(old):
    old.chmod(0o600)
    link = old.with_name("link")
    link.symlink_to(old)
    write_whole(str(link), b"new")
    assert (old.read_bytes(), old.stat().st_mode & 0o777, link.is_symlink()) == (
        b"new",
        0o600,
        True,
    )
    assert sorted(os.listdir(old.parent)) == ["file", "link"]


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_only_the_old_file(old, monkeypatch, error):
    def fail(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        write_whole(old, b"new")
    assert (old.read_bytes(), os.listdir(old.parent)) == (b"old", ["file"])


def test_a_save_that_is_killed_midway_leaves_the_old_file(old):
    program = (
        "import os, signal, sys; from tinygrad_rnn import nn\n"
        "os.fsync = lambda descriptor: signal.raise_signal(signal.SIGKILL)\n"
        "nn.save(nn.Linear(2, 2), sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", program, old]).returncode == -signal.SIGKILL
    assert old.read_bytes() == b"old"


def test_errors_name_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.file: its folder does not exist"):
        write_whole(tmp_path / "absent" / "file", b"")
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError, match=r"cannot write .*folder"):
        write_whole(tmp_path / "folder", b"")
    assert os.listdir(tmp_path) == ["folder"]
