"""Print what changed in an adapted or calibrated checkpoint, and how to use a new checkpoint."""

from pathlib import Path
from random import Random

from spamsift.adaptation.derive import DerivedCheckpoint
from spamsift.cli.terminal import quote_path
from spamsift.data.builtin import load_builtin_messages
from spamsift.data.corrections import collect_given_corrections
from spamsift.data.message import Message, get_spam_mask
from spamsift.evaluation.fpr_limit import format_fpr_bound
from spamsift.report.tables import format_comparison

REGRESSION_SAMPLE_SIZE = 400  # a large model scores about 300 messages per second


def print_adaptation_summary(derived: DerivedCheckpoint, output_directory: Path) -> None:
    adapter, parent_adapter = derived.classifier.adapter, derived.parent.adapter
    assert adapter is not None
    example_count = len(adapter.examples)
    new_count = example_count - (len(parent_adapter.examples) if parent_adapter else 0)
    print(f"The adapter is fitted to {example_count:,} messages, {new_count:,} of them new.")
    print_parent_comparison(derived, "The corrections", collect_given_corrections(derived.dataset))
    title = "The test split"
    messages = [message for message in derived.dataset.test if message.is_real]
    if not messages:
        title, messages = "Built-in messages (model-written)", load_builtin_messages()
    sample = Random(1).sample(messages, min(len(messages), REGRESSION_SAMPLE_SIZE))
    print_parent_comparison(derived, title, sample)
    print_checkpoint_summary(derived, output_directory)


def print_parent_comparison(
    derived: DerivedCheckpoint, title: str, messages: list[Message]
) -> None:
    texts = [message.text for message in messages]
    base_margins = derived.parent.compute_base_margins(texts)  # both classifiers share the model
    predicted_before = derived.parent.score_margins(texts, base_margins).is_spam
    predicted_after = derived.classifier.score_margins(texts, base_margins).is_spam
    print(format_comparison(title, get_spam_mask(messages), predicted_before, predicted_after))


def print_checkpoint_summary(derived: DerivedCheckpoint, output_directory: Path) -> None:
    max_fpr, threshold = derived.classifier.manifest.max_fpr, derived.classifier.policy.threshold
    if max_fpr and derived.calibration_messages:
        print(format_fpr_bound(derived.calibration_messages, max_fpr, threshold))
    else:
        limit = "any false positive rate limit"
        if max_fpr:
            limit = f"its false positive rate limit of {max_fpr:.4g}"
        print(
            f"The checkpoint inherits the threshold {threshold:.4f}, and {limit} is no longer "
            "verified; set one with spamsift calibrate on a random sample of your traffic."
        )
    print(f"Saved {quote_path(output_directory)}. Next:")
    print(f"  {format_classify_command(output_directory)}")


def format_classify_command(checkpoint_directory: Path) -> str:
    quoted_path = quote_path(checkpoint_directory)
    return f"spamsift classify --checkpoint {quoted_path} 'You won $1000! Call now to claim'"
