import json

from hypothesis import given
from hypothesis import strategies as st

from spamsift.readers.records import ReaderOptions

OPTIONAL_NAMES = st.none() | st.text(min_size=1, max_size=5)
READER_OPTIONS = st.builds(
    ReaderOptions,
    text_column=OPTIONAL_NAMES,
    label_column=OPTIONAL_NAMES,
    spam_labels=st.lists(st.text(max_size=5), max_size=2).map(tuple),
    sender_column=OPTIONAL_NAMES,
)


@given(READER_OPTIONS)
def test_options_round_trip_through_json(options):
    assert ReaderOptions.from_json(json.loads(json.dumps(options.to_json()))) == options


def test_overrides_replace_only_fields_that_are_set():
    options = ReaderOptions(text_column="body", spam_labels=("1",), sheet="May")
    expected = ReaderOptions(text_column="sms", spam_labels=("1",), sheet="May", encoding="cp866")
    assert options.with_overrides(ReaderOptions(text_column="sms", encoding="cp866")) == expected
