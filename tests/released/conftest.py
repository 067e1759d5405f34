import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def released_checkpoints(isolated_working_directory):
    """Copy the fixtures into the working directory, and complete `format2/adapted`."""
    fixtures_directory = Path(__file__).parent
    for name in ("format1", "format2"):
        shutil.copytree(fixtures_directory / name, name)
    for name in ("checkpoint", "adapted"):
        shutil.copytree(
            fixtures_directory / "format2" / name, "format2/adapted", dirs_exist_ok=True
        )
