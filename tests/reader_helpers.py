"""Write content to a file and parse it with the readers."""

import io
import zipfile
from pathlib import Path

from spamsift.readers.labels import read_labeled_texts
from spamsift.readers.records import ReaderOptions
from spamsift.readers.table import TableReader


def write_file(content, file_name):
    path = Path(file_name)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def parse_labeled_rows(content, file_name="file.csv", **options):
    rows = read_labeled_texts(write_file(content, file_name), ReaderOptions(**options))
    return [("spam" if row.is_spam else "ham", row.text) for row in rows]


def parse_rows(content, file_name, **options):
    reader = TableReader(write_file(content, file_name), ReaderOptions(**options))
    return [row for batch in reader for row in batch]


def parse_texts(content, file_name="file.csv", **options):
    return [row.text for row in parse_rows(content, file_name, **options)]


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for member_name, content in members.items():
            archive.writestr(member_name, content)
    return buffer.getvalue()
