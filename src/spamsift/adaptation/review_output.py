"""Resume `review` on the checkpoint that an earlier session saved, and replace that checkpoint."""

import secrets
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from spamsift.adaptation.derive import DerivedCheckpoint, write_derived_checkpoint
from spamsift.checkpoint.manifest import SourceRole, read_manifest
from spamsift.checkpoint.paths import MANIFEST_FILE, REPORT_FILE, STAGING_PREFIX, WEIGHTS_FILE


def is_resumable(output_directory: Path, label_path: Path, parent_directory: Path | None) -> bool:
    """Return whether `output_directory` was fitted to `label_path`, from `parent_directory`.

    A `parent_directory` of None matches any parent.
    """
    if not (output_directory / MANIFEST_FILE).is_file():
        return False
    manifest = read_manifest(output_directory)
    parent_manifest = read_manifest(parent_directory or output_directory)
    correction_paths = {
        (output_directory / record.path).resolve()
        for record in manifest.sources
        if record.path and record.role == SourceRole.CORRECTIONS
    }
    source_names = {record.name for record in manifest.sources}
    return (
        label_path.resolve() in correction_paths
        and parent_manifest.checksums.get(WEIGHTS_FILE) == manifest.checksums.get(WEIGHTS_FILE)
        and source_names.issuperset(record.name for record in parent_manifest.sources)
    )


def write_review_checkpoint(
    derived: DerivedCheckpoint, output_directory: Path
) -> DerivedCheckpoint:
    """Write `derived`. Only its own parent, all of whose corrections it contains, is replaced."""
    target = output_directory.resolve()
    if derived.parent.directory.resolve() != target:
        return write_derived_checkpoint(derived, output_directory)
    # A sibling has the same relative paths to the source files.
    new_directory = target.with_name(STAGING_PREFIX + secrets.token_hex(8))
    with TemporaryDirectory(prefix=STAGING_PREFIX, dir=target.parent) as backup_directory:
        backup_path = Path(backup_directory) / target.name
        try:
            derived = write_derived_checkpoint(derived, new_directory)
            _copy_user_files(target, new_directory)
            target.rename(backup_path)
            new_directory.rename(target)
        finally:
            if not target.exists():
                backup_path.rename(target)
            shutil.rmtree(new_directory, ignore_errors=True)
    classifier = derived.classifier.with_manifest(derived.classifier.manifest, target)
    return derived._replace(classifier=classifier)


def _copy_user_files(old_directory: Path, new_directory: Path) -> None:
    """Copy whatever is not part of a checkpoint. A report describes the old model, so it is not."""
    ignored_names = {REPORT_FILE, *(path.name for path in new_directory.iterdir())}
    shutil.copytree(
        old_directory,
        new_directory,
        symlinks=True,
        ignore=lambda directory, _: ignored_names if Path(directory) == old_directory else (),
        dirs_exist_ok=True,
    )
