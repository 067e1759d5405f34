"""The checkpoint manifest: its schema, format migration and integrity checks.

`field(name=...)` gives the stored JSON key, which must never change. Unknown keys are ignored.
"""

import json
from copy import replace
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from spamsift.arrays import FloatArray, compute_probabilities
from spamsift.checkpoint import paths
from spamsift.errors import SpamsiftError
from spamsift.filesystem import compute_sha256, write_atomically
from spamsift.labels import BINARY_CLASSES, ClassMap

FORMAT_VERSION = 3
_MAX_FPR_KEY = "max_false_alarms"


class DecisionPolicy(Struct, frozen=True):
    """Maps a model's margin to a label and an action. Format 1 has only the first three fields."""

    scale: float = 1.0
    bias: float = 0.0
    threshold: float = 0.5  # the label is spam above this probability
    allow_below: float = 0.05
    block_above: float = 0.99
    # A message with a higher out-of-vocabulary rate gets the action `review`.
    max_oov_rate: float | None = field(default=None, name="strange_above")

    def compute_log_odds(self, margins: FloatArray) -> FloatArray:
        return self.scale * margins + self.bias

    def compute_probabilities(self, margins: FloatArray) -> FloatArray:
        return compute_probabilities(self.compute_log_odds(margins))


class Preprocessing(StrEnum):
    """The transformation between deobfuscation and tokenization."""

    NONE = "none"  # formats 1 and 2
    PLACEHOLDERS = "placeholders"


class TokenizerConfig(Struct, frozen=True):
    pad_id: int  # the end-of-text token
    split_digits: bool = field(name="single_digits")  # one token per digit
    strip_app_hash: bool = field(default=True, name="drops_app_hash")
    preprocessing: Preprocessing = Preprocessing.NONE


class SourceRole(StrEnum):
    DATA = "data"
    VALIDATION = "validation"
    CORRECTIONS = "corrections"


class SourceRecord(Struct, frozen=True, omit_defaults=True):
    """The stored metadata of a data source. Only a file has the optional fields."""

    name: str
    sha256: str
    role: SourceRole
    row_count: int = field(name="rows")
    reader_options: dict[str, Any] | None = field(default=None, name="columns")
    path: str | None = None  # relative to the checkpoint directory
    label: str | None = None  # of every row, for ham=FILE or spam=FILE


class Manifest(Struct, frozen=True, kw_only=True):
    model_config: dict[str, Any] = field(name="shape")
    classes: ClassMap
    tokenizer_config: TokenizerConfig = field(name="tokenizer")
    policy: DecisionPolicy = field(name="decision")
    training_config: dict[str, Any] = field(name="settings")
    sources: list[SourceRecord]
    history: list[dict[str, Any]]
    best_epoch: int
    export_summary: dict[str, Any] = field(name="export")
    notes: list[str]
    # Whether the losses in `history` were computed on real or model-written rows.
    origin_description: str = field(default="rows", name="measured_on")
    # True if the model predicted one label for evaluation rows of both labels.
    predicts_single_label: bool = field(default=False, name="one_sided")
    # The early exit's output is used for margins outside this interval. None: no upper bound.
    exit_thresholds: tuple[float, float | None] | None = field(default=None, name="exit_lines")
    # (class, other class, margin): unless it is spam whose class leads by less than this margin.
    exit_deferrals: list[tuple[str, str, float]] = field(default_factory=list)
    completed_at: datetime | None = None  # `write_manifest` sets it; None in formats 1 and 2
    file_sizes: dict[str, int] = field(default_factory=dict, name="sizes")
    checksums: dict[str, str] = field(default_factory=dict, name="sha256")

    @property
    def max_fpr(self) -> float | None:
        """The false-positive rate limit, from `--max-false-alarms`."""
        return self.training_config.get(_MAX_FPR_KEY)

    def with_max_fpr(self, max_fpr: float | None) -> Manifest:
        return replace(self, training_config=self.training_config | {_MAX_FPR_KEY: max_fpr})


def write_manifest(directory: Path, manifest: Manifest) -> None:
    """Write `manifest` with the current sizes and checksums of the files in `directory`."""
    file_paths = [directory / name for name in paths.ALL_FILES if (directory / name).exists()]
    manifest = replace(
        manifest,
        completed_at=manifest.completed_at or datetime.now(UTC),
        file_sizes={path.name: path.stat().st_size for path in file_paths},
        checksums={path.name: compute_sha256(path) for path in file_paths},
    )
    # msgspec's JSON encoder rejects the lone surrogates that a file name can contain.
    text = json.dumps({"format": FORMAT_VERSION, **msgspec.to_builtins(manifest)}, indent=1)
    write_atomically(directory / paths.MANIFEST_FILE, text.encode() + b"\n")


def read_manifest(directory: Path) -> Manifest:
    """Read the manifest, and check that each file that it lists exists with the recorded size."""
    manifest_path = directory / paths.MANIFEST_FILE
    if not manifest_path.is_file():
        raise _make_missing_manifest_error(directory)
    content = read_checkpoint_json(manifest_path)
    try:
        if (version := content["format"]) == 1:
            content = _migrate_format_1(content)
        elif version == 2:
            content = _migrate_format_2(content)
        elif version != FORMAT_VERSION:
            raise SpamsiftError(
                f"{directory} has format version {version} and this spamsift supports up to "
                f"{FORMAT_VERSION}; upgrade spamsift"
            )
        manifest = msgspec.convert(content, Manifest, dec_hook=_decode_class_map)
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise make_corrupt_file_error(manifest_path) from error
    if not manifest.file_sizes:
        raise make_corrupt_file_error(manifest_path)
    for name, expected_size in manifest.file_sizes.items():
        path = directory / name
        if not path.is_file() or path.stat().st_size != expected_size:
            raise make_corrupt_file_error(path)
    return manifest


def _decode_class_map(_type: type, pairs: Any) -> ClassMap:
    return ClassMap(msgspec.convert(pairs, list[tuple[str, str]]))


def _migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Add the values that were constant in format 1: two classes, GPT-2 and its tokenizer."""
    model_config, pad_id = content["shape"], 50256
    model_config |= {"family": "gpt2", "key_heads": model_config["heads"], "pad_id": pad_id}
    is_real_values = {source["name"] != "builtin" for source in content["sources"]}
    return content | {
        "shape": model_config,
        "classes": list(BINARY_CLASSES),
        "tokenizer": {"pad_id": pad_id, "single_digits": False, "drops_app_hash": False},
        "measured_on": describe_row_origins(is_real_values),
    }


def _migrate_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Add the deferral that was constant in format 2, whose early exit also classifies spam."""
    has_kinds = len(content["classes"]) > len(BINARY_CLASSES)
    return content | {"exit_deferrals": [("scam", "advert", 3)] if has_kinds else []}


def describe_row_origins(is_real_values: set[bool]) -> str:
    """Return "real rows", "model-written rows" or "real and model-written rows"."""
    ordered_values = sorted(is_real_values, reverse=True)
    origins = ["real" if is_real else "model-written" for is_real in ordered_values]
    return " and ".join(origins) + " rows"


def find_latest_checkpoint() -> Path | None:
    """Return the last completed checkpoint in `RUNS_DIRECTORY` that predicts both labels."""
    manifest_paths = [
        path
        for path in sorted(paths.RUNS_DIRECTORY.glob(f"*/{paths.MANIFEST_FILE}"))
        if not path.parent.name.startswith(paths.STAGING_PREFIX)
    ]
    for path in sorted(manifest_paths, key=_read_completion_order, reverse=True):
        if not read_manifest(path.parent).predicts_single_label:
            return path.parent
    return None


def _read_completion_order(manifest_path: Path) -> tuple[bool, float]:
    """Formats 1 and 2 store no time: they precede the others, in order of modification time."""
    try:
        completed_at = json.loads(manifest_path.read_bytes())["completed_at"]
        return True, datetime.fromisoformat(completed_at).timestamp()
    except KeyError:
        return False, manifest_path.stat().st_mtime
    except TypeError, ValueError:  # a corrupt manifest is reported only if it may be the latest
        return True, manifest_path.stat().st_mtime


def verify_checksums(directory: Path, manifest: Manifest) -> None:
    """Raise if a file's SHA-256 has changed. Unlike `read_manifest`, this reads every file."""
    for name, expected_sha256 in manifest.checksums.items():
        if compute_sha256(directory / name) != expected_sha256:
            raise make_corrupt_file_error(directory / name)


def read_checkpoint_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError) as error:
        raise make_corrupt_file_error(path) from error


def make_corrupt_file_error(path: Path) -> SpamsiftError:
    return SpamsiftError(f"{path} is missing or corrupt; copy the checkpoint again, or retrain")


def _make_missing_manifest_error(directory: Path) -> SpamsiftError:
    if (directory / paths.PLAN_FILE).is_file():
        return SpamsiftError(
            f"{directory} is an unfinished run; finish it with: spamsift train --resume {directory}"
        )
    cause = f"has no {paths.MANIFEST_FILE}" if directory.exists() else "does not exist"
    return SpamsiftError(
        f"the checkpoint {directory} {cause}; pass a directory created by spamsift train, "
        f"or {paths.PACKAGED_NAME}"
    )
