import zlib

import pytest

from spamsift import Classifier
from spamsift.checkpoint.manifest import read_manifest
from spamsift.checkpoint.paths import PACKAGED_DIRECTORY

SCAM_TEXT = (
    "Your parcel is on hold. Pay the 1.99 fee within 12 hours at post-redeliver.example.top/pay"
)
CHAT_TEXT = """\
Got back from the coast last night and the drive was slow. The kids slept most of the way,
so we listened to that podcast you told me about. Dad is doing better and says hello. He wants to
paint the shed before it gets cold, and I said we would help on the weekend. How did the recital go?
I kept thinking about her all afternoon. We should cook together soon, maybe that lentil thing. """
BANK_TEXT = "Card 7731: EUR 42.10 paid to HARBOUR BAKERY on 03/02. Available EUR 918.55"
CODE_TEXT = "Use 550912 to sign in to your Fernbank account."
NOTICE_TEXT = (
    "Reminder: Oak Street Dental, Tue at 3pm. Reschedule at https://oakstreetdental.com/visit"
)


@pytest.fixture(scope="module")
def packaged_classifier():
    return Classifier.load()


def predict_labels(classifier, texts):
    return [prediction.label for prediction in classifier.classify_many(texts)]


@pytest.mark.slow
def test_checkpoint_fits_wheel_size_limit_and_has_default_sources():
    # The wheel's limit is 45 MB, of which the code and the corpus use 1 MB.
    file_sizes = [len(zlib.compress(path.read_bytes())) for path in PACKAGED_DIRECTORY.iterdir()]
    assert sum(file_sizes) <= 44_000_000
    assert [source.name for source in read_manifest(PACKAGED_DIRECTORY).sources] == [
        "uci",
        "builtin",
    ]


def test_codes_and_notices_are_ham_and_scam_is_spam(packaged_classifier):
    texts = [f"{CODE_TEXT} We will never phone you for it.", BANK_TEXT, SCAM_TEXT]
    assert predict_labels(packaged_classifier, texts) == ["ham", "ham", "spam"]


def test_scam_appended_to_long_chat_is_spam(packaged_classifier):
    chat = CHAT_TEXT * 4
    assert len(chat.split()) >= 300
    assert predict_labels(packaged_classifier, [chat, chat + SCAM_TEXT]) == ["ham", "spam"]


def test_load_ignores_runs_directory_and_reads_environment(trained_run, tmp_path, monkeypatch):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/run").symlink_to(trained_run.checkpoint_directory)
    assert Classifier.load().name == "builtin"
    monkeypatch.setenv("SPAMSIFT_CHECKPOINT", str(trained_run.checkpoint_directory))
    assert Classifier.load().name == "tiny"


def test_uppercase_scam_is_spam(packaged_classifier):
    assert packaged_classifier.classify(SCAM_TEXT.upper()).label == "spam"


def test_personal_message_with_link_is_ham(packaged_classifier):
    text = "the one from dinner https://youtu.be/a1B2c3D4e5F"
    assert packaged_classifier.classify(text).label == "ham"


@pytest.mark.parametrize("ham_text", [BANK_TEXT, CODE_TEXT])
def test_scam_concatenated_with_ham_is_spam(packaged_classifier, ham_text):
    texts = [f"{ham_text} {SCAM_TEXT}", f"{SCAM_TEXT} {ham_text}"]
    assert predict_labels(packaged_classifier, texts) == ["spam", "spam"]


@pytest.mark.parametrize("text", [CODE_TEXT, NOTICE_TEXT])
def test_ham_with_footer_or_in_uppercase_is_ham(packaged_classifier, text):
    footers = [
        "\n\n@example.com #123456",
        " FA+9qCX9VSu",
        " Help: 0345 555 0172",
        " Reply STOP to end",
    ]
    texts = [text, text.upper(), *(text + footer for footer in footers)]
    assert set(predict_labels(packaged_classifier, texts)) == {"ham"}


@pytest.mark.parametrize(
    ("expected_kind", "text"),
    [
        ("code", "【驿站】您的包裹已到小区东门，请凭取件码 3-2-4107 于今晚21点前领取。"),
        ("personal", "Мы вчера наконец доехали до дачи. Мама спрашивает, приедете ли вы. " * 4),
        ("advert", "I'm Dana, running for Congress. I need 40 more donors tonight. Rush $10?"),
        ("scam", SCAM_TEXT),
        ("notice", NOTICE_TEXT),
    ],
)
def test_examine_predicts_kind(packaged_classifier, expected_kind, text):
    assert packaged_classifier.examine(text).kind == expected_kind


def test_short_scam_without_link_is_spam(packaged_classifier):
    assert packaged_classifier.classify("Claim your prize now").label == "spam"
