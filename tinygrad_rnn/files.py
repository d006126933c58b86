"""Writing a file so that it is either whole or not changed at all."""

import os
from pathlib import Path
from typing import TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]


def write_whole(path: FilePath, content: bytes) -> None:
    """Write beside `path`, then rename: being killed midway leaves the old file as it was."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: its folder does not exist. Create it first.")
    partial = target.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except OSError as error:
        raise type(error)(f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)
