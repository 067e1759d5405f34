import pytest
from helpers import HAM_TEXT, REPOSITORY_ROOT, SPAM_TEXT, assert_cli_error

from spamsift import Classifier
from spamsift.training import evaluate_model, load_model, make_loader

TEXTS = [
    HAM_TEXT,
    SPAM_TEXT,
    " Café at 6 &amp; bring £4.50\n🙂",
    "привет <|endoftext|> I'LL be  there",
    "ok FA+9qCX9VSu",
]


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_transformers_export_matches_checkpoint(run_cli, trained_run, tiny_llama_directory, family):
    import transformers

    checkpoint_directory = REPOSITORY_ROOT / "tests/released/format1/checkpoint"
    if family == "llama":
        checkpoint_directory = "run"
        options = ["--data", trained_run.data_path, "--data", "builtin", "--split", "0.1,0.05,0.85"]
        options += ["--epochs", 1, "--lr", 3e-3, "--out", checkpoint_directory]
        result = run_cli("train", "--base", tiny_llama_directory, *options)
        assert result.returncode == 0, result.stderr
    export_arguments = ["export", "--checkpoint", checkpoint_directory, "--out", "out"]
    assert run_cli(*export_arguments).returncode == 0
    assert_cli_error(run_cli(*export_arguments), "already exists")

    classifier = Classifier.load(checkpoint_directory)
    pipeline = transformers.pipeline("text-classification", "out", top_k=None)
    label_by_class = dict(classifier.manifest.classes)
    outputs = pipeline([*TEXTS, "long " * 300], batch_size=4)[:-1]
    actual = [
        sum(entry["score"] for entry in output if label_by_class[entry["label"]] == "spam")
        for output in outputs
    ]
    expected = [prediction.spam_probability for prediction in classifier.classify_many(TEXTS)]
    assert actual == pytest.approx(expected, abs=0.03)

    model, tokenizer = load_model(checkpoint_directory)
    for text in TEXTS:
        expected_ids = tokenizer.split_windows(tokenizer.encode(text))[0]
        assert pipeline.tokenizer(text)["input_ids"] == expected_ids
    loader = make_loader(TEXTS, [0, 1, 0, 0, 0], tokenizer, batch_size=3)
    expected_metrics, _ = evaluate_model(model, loader, loader, "cpu", None)
    actual_metrics, _ = evaluate_model(pipeline.model, loader, loader, "cpu", None)
    assert actual_metrics.loss == pytest.approx(expected_metrics.loss, abs=0.03)
