import os
import shutil
from copy import replace
from pathlib import Path

import pytest
from helpers import REPOSITORY_ROOT

from spamsift import SpamsiftError
from spamsift.checkpoint.manifest import find_latest_checkpoint, read_manifest, write_manifest
from spamsift.checkpoint.paths import MANIFEST_FILE, STAGING_PREFIX

RELEASED_CHECKPOINT = REPOSITORY_ROOT / "tests/released/format1/checkpoint"


def copy_checkpoint(source, name):
    """Like `cp -r`, which does not preserve modification times."""
    return shutil.copytree(source, Path("checkpoints", name), copy_function=shutil.copyfile)


def complete_checkpoint(name):
    directory = copy_checkpoint(RELEASED_CHECKPOINT, name)
    write_manifest(directory, replace(read_manifest(directory), predicts_single_label=False))
    return directory


def test_copy_of_an_older_checkpoint_does_not_become_the_latest():
    older_directory, newer_directory = complete_checkpoint("b"), complete_checkpoint("a")
    copy_checkpoint(older_directory, "backup")
    copy_checkpoint(RELEASED_CHECKPOINT, "released")
    complete_checkpoint(f"{STAGING_PREFIX}0")
    assert find_latest_checkpoint() == newer_directory


def test_checkpoints_without_completion_time_are_ordered_by_modification_time():
    directories = [copy_checkpoint(RELEASED_CHECKPOINT, name) for name in "abc"]
    for directory, modification_time in zip(directories, [1, 3, 2], strict=True):
        os.utime(directory / MANIFEST_FILE, (modification_time, modification_time))
    assert find_latest_checkpoint() == directories[1]


def test_corrupt_manifest_is_an_error_only_if_it_may_be_the_latest():
    valid_directory, corrupt_path = (
        complete_checkpoint("a"),
        complete_checkpoint("b") / MANIFEST_FILE,
    )
    corrupt_path.write_text("{")
    with pytest.raises(SpamsiftError, match="corrupt"):
        find_latest_checkpoint()
    os.utime(corrupt_path, (1, 1))
    assert find_latest_checkpoint() == valid_directory
