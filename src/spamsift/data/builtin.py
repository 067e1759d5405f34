"""Load the model-written corpus in `corpus/`. Its README describes the file format."""

from pathlib import Path
from random import Random

from spamsift.data.message import BUILTIN_SOURCE, Message
from spamsift.data.templates import fill_template
from spamsift.labels import KIND_LABELS, Kind, Label

CORPUS_DIRECTORY = Path(__file__).parent / "corpus"
NOTICE_KINDS = (Kind.CODE, Kind.NOTICE)  # the kinds of automated ham


def load_builtin_messages() -> list[Message]:
    """Fill each template once, seeded by its own text. Splitting and evaluation use this text."""
    messages = []
    for path in sorted(CORPUS_DIRECTORY.glob("*/*.tsv"), key=Path.as_posix):
        _title, _, body = path.read_text(encoding="utf-8").partition("\n")
        for paragraph_index, paragraph in enumerate(body.strip().split("\n\n")):
            sender = f"{path.parent.name}/{path.stem}/{paragraph_index}"
            for line in paragraph.split("\n"):
                kind, template = line.replace("\\n", "\n").split("\t", 1)
                text = fill_template(template, Random(template))
                is_spam = KIND_LABELS[Kind(kind)] == Label.SPAM
                messages.append(Message(text, is_spam, BUILTIN_SOURCE, kind, template, sender))
    return messages
