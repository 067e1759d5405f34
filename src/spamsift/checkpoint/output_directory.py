"""Write an output directory so that an interruption leaves a complete result or none.

`publish_directory` writes to a staging directory and renames it. A training run must be resumable,
so it writes in place under `lock_output_directory`, and its manifest marks it as complete.
"""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from spamsift.checkpoint.paths import (
    ALL_FILES,
    EXPORT_CONFIG_FILE,
    EXPORT_FILES,
    LOCK_FILE,
    MANIFEST_FILE,
    PLAN_FILE,
    REPORT_FILE,
    RUNS_DIRECTORY,
    STAGING_PREFIX,
    TRAINING_STATE_FILE,
)
from spamsift.errors import SpamsiftError
from spamsift.filesystem import flush_directory, flush_file

_COMPLETION_FILES = (MANIFEST_FILE, EXPORT_CONFIG_FILE)  # each is the last file of its output
_OUTPUT_FILES = (*ALL_FILES, *EXPORT_FILES, REPORT_FILE)


def resolve_output_directory(output_directory: Path | None) -> Path:
    """Validate `output_directory`, or generate a unique path if it is None.

    Call this before any slow work, so that an invalid --out fails immediately.
    """
    if output_directory is None:
        return RUNS_DIRECTORY / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
    validate_output_directory(output_directory)
    return output_directory


def validate_output_directory(output_directory: Path) -> None:
    """Raise if writing to `output_directory` could overwrite a checkpoint or a user's file."""
    if (output_directory / TRAINING_STATE_FILE).exists() and not _is_complete(output_directory):
        raise SpamsiftError(
            f"{output_directory} contains an unfinished run; continue it with "
            f"spamsift train --resume {output_directory}, or choose another --out"
        )
    # The lock file shows that the other files are from a run that was killed.
    lock_path = output_directory / LOCK_FILE
    stale_paths = {*_list_stale_files(output_directory), lock_path} if lock_path.exists() else ()
    has_content = output_directory.is_dir() and any(
        path not in stale_paths for path in output_directory.iterdir()
    )
    if has_content or output_directory.is_file():
        raise SpamsiftError(
            f"{output_directory} already exists and is never overwritten; choose another --out"
        )


@contextmanager
def publish_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a directory to write files to. On success, it is `output_directory`."""
    if output_directory.exists():  # it may be a mount point or the working directory
        with lock_output_directory(output_directory):
            yield output_directory
        return
    target = output_directory.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_directories(target.parent)
    # As a sibling of `target`, it has the same filesystem and the same relative paths.
    staging_directory = target.with_name(STAGING_PREFIX + secrets.token_hex(8))
    with _lock_staging_directory(staging_directory):
        staging_directory.mkdir()
        yield staging_directory
        for path in staging_directory.iterdir():
            flush_file(path)
        validate_output_directory(output_directory)
        staging_directory.rename(target)  # fails if another process has written to `target`
        flush_directory(target.parent)


@contextmanager
def _lock_staging_directory(directory: Path) -> Iterator[None]:
    """Mark `directory` as in use, and remove it on exit."""
    lock_path = directory.with_suffix(LOCK_FILE)
    lock = FileLock(lock_path)
    lock.acquire(blocking=False)
    try:
        yield
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        lock.release()
        lock_path.unlink(missing_ok=True)


def _remove_abandoned_directories(parent_directory: Path) -> None:
    """Remove the staging directories of killed processes, whose locks are free."""
    for lock_path in parent_directory.glob(f"{STAGING_PREFIX}*{LOCK_FILE}"):
        with suppress(OSError), _lock_staging_directory(lock_path.with_suffix("")):
            pass


@contextmanager
def lock_output_directory(output_directory: Path, *, resume: bool = False) -> Iterator[None]:
    """Hold an exclusive lock on `output_directory`. On exit, keep a complete or resumable run."""
    validate = require_unfinished_run if resume else validate_output_directory
    validate(output_directory)  # before the lock file exists, which makes files count as stale
    already_existed = output_directory.exists()
    output_directory.mkdir(parents=True, exist_ok=True)
    lock_path, state_path = output_directory / LOCK_FILE, output_directory / TRAINING_STATE_FILE
    lock = FileLock(lock_path)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise SpamsiftError(
            f"another run is writing to {output_directory}; wait for it, or choose another --out"
        ) from error
    try:
        validate(output_directory)  # another run may have finished since the first check
        if not resume:
            _remove_stale_files(output_directory)
        yield
    finally:
        if _is_complete(output_directory):
            state_path.unlink(missing_ok=True)
        is_resumable = state_path.exists()
        if not is_resumable:
            _remove_stale_files(output_directory)
        lock.release()
        with suppress(OSError):
            if not is_resumable:
                lock_path.unlink(missing_ok=True)
            if not already_existed:
                output_directory.rmdir()  # succeeds only if the directory is empty


def require_unfinished_run(directory: Path) -> None:
    if (directory / MANIFEST_FILE).exists():
        raise SpamsiftError(f"{directory} has already finished; use it with --checkpoint or --from")
    if not (directory / PLAN_FILE).exists():
        raise SpamsiftError(f"{directory} contains no run to resume; start one with spamsift train")


def _is_complete(directory: Path) -> bool:
    return any((directory / name).exists() for name in _COMPLETION_FILES)


def _list_stale_files(directory: Path) -> list[Path]:
    """Return the plan file, temporary files, and the files of an incomplete output."""
    file_names = {PLAN_FILE, TRAINING_STATE_FILE, *_COMPLETION_FILES, *_OUTPUT_FILES}
    patterns = [PLAN_FILE, ".tmp??????", *(f".{name}.*.tmp" for name in file_names)]
    if not _is_complete(directory):
        patterns += _OUTPUT_FILES
    return [path for pattern in patterns for path in directory.glob(pattern)]


def _remove_stale_files(directory: Path) -> None:
    for path in _list_stale_files(directory):
        path.unlink()
