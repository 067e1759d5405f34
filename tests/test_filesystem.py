import os
import stat
from pathlib import Path

import pytest

from spamsift.filesystem import open_private, replace_atomically, write_atomically


@pytest.fixture(autouse=True)
def default_umask():
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def test_private_file_has_mode_600_from_its_creation():
    with replace_atomically(Path("private"), private=True) as temporary_path:
        assert get_mode(temporary_path) == 0o600
    open("appended", "a", opener=open_private).close()
    write_atomically(Path("public"), b"")
    assert [get_mode(name) for name in ("private", "appended", "public")] == [0o600, 0o600, 0o644]


def test_existing_file_keeps_its_mode():
    Path("shared").touch(0o640)
    write_atomically(Path("shared"), b"text", private=True)
    assert get_mode("shared") == 0o640
