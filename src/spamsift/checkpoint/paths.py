"""The file names in a checkpoint directory, and the resolution of checkpoint names to paths."""

import os
from pathlib import Path

MANIFEST_FILE = "checkpoint.json"  # written last: its presence marks a complete checkpoint
WEIGHTS_FILE = "model.safetensors"
ONNX_MODEL_FILE = "model.onnx"
VOCABULARY_FILE = "vocabulary.json"
SPLITS_FILE = "splits.json"
SKETCHES_FILE = "sketches.npy"
KNOWN_WORDS_FILE = "words.json"
DOMAIN_FILTER_FILE = "domains.bin"  # only with the preprocessing "placeholders"
ADAPTER_FILE = "taught.npz"  # only after `train --from`
CORRECTIONS_FILE = "corrections.json"  # only after `train --from`
EARLY_EXIT_FILE = "exit.onnx"  # only with enough validation rows to fit its thresholds
REPORT_FILE = "report.html"

BASE_FILES = (
    WEIGHTS_FILE,
    ONNX_MODEL_FILE,
    VOCABULARY_FILE,
    SPLITS_FILE,
    SKETCHES_FILE,
    KNOWN_WORDS_FILE,
)
# The files that the manifest checksums.
ALL_FILES = (*BASE_FILES, DOMAIN_FILTER_FILE, ADAPTER_FILE, CORRECTIONS_FILE, EARLY_EXIT_FILE)

# `spamsift export` writes these and WEIGHTS_FILE.
EXPORT_FILES = ("tokenizer.json", "tokenizer_config.json")
EXPORT_CONFIG_FILE = "config.json"  # written last

# These exist only while a run is unfinished.
PLAN_FILE = "plan.json"
TRAINING_STATE_FILE = "progress.safetensors"
LOCK_FILE = ".lock"
STAGING_PREFIX = ".spamsift-staging-"  # of a directory that is renamed when it is complete

RUNS_DIRECTORY = Path("checkpoints")
PACKAGED_NAME = "builtin"
PACKAGED_DIRECTORY = Path(__file__).parent.parent / "packaged"


def resolve_checkpoint_path(checkpoint: str | os.PathLike[str] | None) -> Path | None:
    """Return the directory named by `checkpoint`, else by `SPAMSIFT_CHECKPOINT`, else None."""
    if checkpoint is None:
        checkpoint = os.environ.get("SPAMSIFT_CHECKPOINT") or None
    if checkpoint is None:
        return None
    return PACKAGED_DIRECTORY if checkpoint == PACKAGED_NAME else Path(checkpoint).expanduser()


def get_checkpoint_name(directory: Path) -> str:
    directory = directory.resolve()
    return PACKAGED_NAME if directory == PACKAGED_DIRECTORY.resolve() else directory.name
