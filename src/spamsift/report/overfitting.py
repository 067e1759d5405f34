"""Diagnose overfitting from the training history."""

from typing import Any

# Differences below these values are within the variation between seeds.
MIN_RELATIVE_LOSS_INCREASE = 0.1
MIN_ABSOLUTE_LOSS_INCREASE = 0.01
MIN_ACCURACY_GAP = 0.05
MIN_RELIABLE_ROW_COUNT = 100


def diagnose_overfitting(history: list[dict[str, Any]], best_epoch: int) -> list[str]:
    """Return the conclusion, followed by the supporting sentences."""
    # Mid-epoch records are measured on a sample, and are too noisy to use.
    records_by_epoch = {record["epoch"]: record for record in history if record["end_of_epoch"]}
    final_record = records_by_epoch[max(records_by_epoch)]
    min_loss_record = min(
        records_by_epoch.values(), key=lambda record: record["validation"]["loss"]
    )
    best_record = records_by_epoch.get(best_epoch, final_record)
    train_metrics, validation_metrics = best_record["train"], best_record["validation"]
    min_loss, final_loss = min_loss_record["validation"]["loss"], final_record["validation"]["loss"]
    loss_tolerance = max(MIN_ABSOLUTE_LOSS_INCREASE, MIN_RELATIVE_LOSS_INCREASE * min_loss)
    has_accuracy_gap = train_metrics["accuracy"] - validation_metrics["accuracy"] > MIN_ACCURACY_GAP

    if final_loss > min_loss + loss_tolerance:
        sentences = _describe_loss_increase(min_loss_record, final_record, best_epoch)
    elif has_accuracy_gap:
        sentences = ["Partly: it does clearly better on the messages that it trained on."]
    elif len(records_by_epoch) == 1:
        sentences = ["No sign of it, though one epoch is too few to show a trend in the loss."]
    else:
        sentences = [
            "No sign of it.",
            f"The validation loss ended at {final_loss:.3f}, at or near its minimum.",
        ]
    sentences.append(
        f"At the kept epoch, accuracy was {train_metrics['accuracy']:.1%} on training messages and "
        f"{validation_metrics['accuracy']:.1%} on validation messages."
    )
    sentences.append(
        "That gap is wide; more, and more varied, data narrows it."
        if has_accuracy_gap
        else "A gap of a few points is usual."
    )
    if (row_count := validation_metrics["rows"]) < MIN_RELIABLE_ROW_COUNT:
        sentences.append(f"With only {row_count} validation messages, this may be chance.")
    return sentences


def _describe_loss_increase(
    min_loss_record: dict[str, Any], final_record: dict[str, Any], best_epoch: int
) -> list[str]:
    def format_loss_change(split: str) -> str:
        return f"from {min_loss_record[split]['loss']:.3f} to {final_record[split]['loss']:.3f}"

    min_loss_epoch = min_loss_record["epoch"]
    validation_clause = f"The validation loss rose {format_loss_change('validation')}"
    if (
        final_record["train"]["loss"]
        > min_loss_record["train"]["loss"] + MIN_ABSOLUTE_LOSS_INCREASE
    ):
        return [
            f"No, but it got worse after epoch {min_loss_epoch}.",
            f"{validation_clause}, and so did the training loss, {format_loss_change('train')}. "
            "Try a lower --lr.",
        ]
    return [
        f"Yes, after epoch {min_loss_epoch}.",
        f"{validation_clause}, while the training loss went {format_loss_change('train')}.",
        f"The checkpoint keeps epoch {best_epoch}, from before that."
        if best_epoch <= min_loss_epoch
        else f"The checkpoint keeps epoch {best_epoch}, from after that, since epochs are not "
        "chosen by their loss. Try fewer --epochs.",
    ]
