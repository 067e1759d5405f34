"""Run the early-exit model on every window, and the full model on the uncertain ones."""

from collections.abc import Iterable
from itertools import compress, tee

from spamsift.arrays import BoolArray, FloatArray
from spamsift.checkpoint.manifest import Manifest
from spamsift.inference.decision import compute_margins
from spamsift.inference.onnx_model import LogitModel


def run_cascade(
    windows: Iterable[list[int]],
    model: LogitModel,
    early_exit_model: LogitModel,
    manifest: Manifest,
) -> FloatArray:
    """Return the logits of `windows`, with shape (windows, classes)."""
    windows, buffered_windows = tee(windows)
    logits = early_exit_model.compute_logits(windows)
    is_uncertain = _find_uncertain_windows(logits, manifest)
    if is_uncertain.any():
        logits[is_uncertain] = model.compute_logits(compress(buffered_windows, is_uncertain))
    return logits


def _find_uncertain_windows(logits: FloatArray, manifest: Manifest) -> BoolArray:
    assert manifest.exit_thresholds is not None
    lower_threshold, upper_threshold = manifest.exit_thresholds
    margins = compute_margins(logits, manifest.classes)
    is_uncertain: BoolArray = margins >= lower_threshold
    if upper_threshold is not None:
        is_uncertain &= margins <= upper_threshold
    logits_by_class = dict(zip(manifest.classes.names, logits.T, strict=True))
    for class_name, other_class_name, min_margin in manifest.exit_deferrals:
        class_margins = logits_by_class[class_name] - logits_by_class[other_class_name]
        is_uncertain |= (margins > 0) & (class_margins > 0) & (class_margins < min_margin)
    return is_uncertain
