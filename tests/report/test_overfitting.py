import pytest

from spamsift.report.overfitting import diagnose_overfitting


@pytest.mark.parametrize(
    ("losses", "validation_accuracy", "best_epoch", "expected_phrases"),
    [
        ([(0.3, 0.3), (0.1, 0.2), (0.01, 0.4)], 0.96, 2, ["Yes, after epoch 2", "from before"]),
        ([(0.3, 0.3), (0.1, 0.2), (0.01, 0.4)], 0.96, 3, ["Yes, after epoch 2", "fewer --epochs"]),
        ([(0.3, 0.3), (0.1, 0.2), (0.1, 0.205)], 0.96, 2, ["No sign of it."]),
        ([(0.3, 0.6), (0.01, 0.6)], 0.7, 2, ["Partly", "gap is wide"]),
        ([(0.2, 0.2), (0.6, 0.7)], 0.96, 1, ["No, but it got worse", "--lr"]),
        ([(0.1, 0.2)], 0.96, 1, ["No sign of it, though one epoch"]),
    ],
)
def test_diagnosis_matches_loss_history(losses, validation_accuracy, best_epoch, expected_phrases):
    history = [
        {
            "epoch": epoch,
            "end_of_epoch": True,
            "train": {"loss": train_loss, "accuracy": 0.99, "rows": 500},
            "validation": {"loss": validation_loss, "accuracy": validation_accuracy, "rows": 500},
        }
        for epoch, (train_loss, validation_loss) in enumerate(losses, 1)
    ]
    sentences = diagnose_overfitting(history, best_epoch)
    assert sentences[0].startswith(expected_phrases[0])
    assert all(phrase in " ".join(sentences) for phrase in expected_phrases)
