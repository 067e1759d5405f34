import io
import json
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from openpyxl import Workbook
from reader_helpers import build_zip, parse_labeled_rows, parse_rows, parse_texts, write_file

from spamsift import SpamsiftError
from spamsift.readers.records import ReaderOptions
from spamsift.readers.table import TableReader


def build_xlsx(hidden_sheets=(), **sheets):
    """Each sheet is a dict of values by cell address, or a list of the values of column A."""
    workbook, buffer = Workbook(), io.BytesIO()
    for sheet_name, cells in sheets.items():
        sheet = workbook.create_sheet(sheet_name)
        sheet.sheet_state = "hidden" if sheet_name in hidden_sheets else "visible"
        if isinstance(cells, list):
            cells = {f"A{row_number}": value for row_number, value in enumerate(cells, 1)}
        for address, value in cells.items():
            sheet[address] = value
    workbook.save(buffer)
    return buffer.getvalue()


def build_parquet(table):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(table, buffer, compression="zstd", store_schema=False)
    return buffer.getvalue()


def test_excel_selects_message_sheet_and_reports_other_sheets():
    sheets = {"Towns": ["town", "Ayr", "Ely", "Rye"], "May": ["text", "hi"], "June": ["text", "yo"]}
    assert parse_texts(build_xlsx(["Towns", "June"], **sheets), "a.xlsx") == ["hi"]
    reader = TableReader(write_file(build_xlsx(["June"], **sheets), "a.xlsx"), ReaderOptions())
    assert [row.text for batch in reader for row in batch] == ["hi"]
    assert "4 on the sheet 'Towns'" in reader.statistics.format_skipped_rows()
    with pytest.raises(SpamsiftError, match=r"May, June.*--sheet"):
        parse_texts(build_xlsx(**sheets), "a.xlsx")
    for sheet in ("june", "4"):  # sheet 1 is the empty default sheet of a new workbook
        assert parse_texts(build_xlsx(**sheets), "a.xlsx", sheet=sheet) == ["yo"]


def test_excel_uses_formula_result_or_original_text():
    content = build_xlsx(Only=["text", "one_x000D_\ntwo", "=-50% today", "=A2", "=) hello", "=A1"])
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name).decode() for name in archive.namelist()}
    sheet_xml = (
        members["xl/worksheets/sheet2.xml"].replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
    )
    for address, data_type, result in (
        ("A3", "e", "#NAME?"),
        ("A4", "str", "computed"),
        ("A6", "str", ""),
    ):
        prefix, suffix = sheet_xml.split(f'r="{address}"')
        sheet_xml = f'{prefix}r="{address}" t="{data_type}"' + suffix.replace(
            "<v>", f"<v>{result}", 1
        )
    content = build_zip(members | {"xl/worksheets/sheet2.xml": sheet_xml})
    assert parse_texts(content, "a.xlsx") == ["one\ntwo", "-50% today", "computed", "=) hello"]


def test_excel_rejects_distant_column_and_accepts_distant_row():
    with pytest.raises(SpamsiftError, match="16,384"):
        parse_texts(build_xlsx(Only={"A1": "text", "A2": "hi", "XFD99999": "x"}), "a.xlsx")
    assert parse_texts(build_xlsx(Only={"A1": "text", "A99999": "hi"}), "a.xlsx") == ["hi"]


def test_parquet_decodes_hugging_face_class_labels():
    features = {"label": {"_type": "ClassLabel", "names": ["spam", "ham"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table, buffer = pa.table({"text": ["win", "hi", "new"], "label": [0, 1, -1]}), io.BytesIO()
    pyarrow.parquet.write_table(table.replace_schema_metadata(metadata), buffer)
    assert parse_labeled_rows(buffer.getvalue(), "a.parquet") == [("spam", "win"), ("ham", "hi")]


def test_parquet_decodes_binary_column_as_text():
    assert parse_texts(build_parquet(pa.table({"text": ["£5 да".encode()]})), "a.parquet") == [
        "£5 да"
    ]


def test_parquet_exposes_range_index_as_column():
    frame = pd.DataFrame({"text": list("abc")}, pd.RangeIndex(10, 16, 2, name="id"))
    rows = parse_rows(frame.to_parquet(row_group_size=2), "a.parquet")
    assert [row.other_fields["id"] for row in rows] == [10, 12, 14]


def test_parquet_size_limit_counts_each_dictionary_reference():
    def build_repeated_text_file(row_count):
        return build_parquet(
            pa.table({"text": pa.DictionaryArray.from_arrays([0] * row_count, ["z" * 10**6])})
        )

    with pytest.raises(SpamsiftError, match="2 GB"):
        parse_texts(build_repeated_text_file(2100), "a.parquet")
    assert (
        len(
            next(
                iter(
                    TableReader(
                        write_file(build_repeated_text_file(200), "a.parquet"), ReaderOptions()
                    )
                )
            )
        )
        <= 50
    )


def test_parquet_corrupt_footer_raises_error_without_aborting():
    content = build_parquet(pa.table({"text": ["hi", "yo"]}))
    footer_offset = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    error_count = 0
    for offset in range(footer_offset, len(content) - 8):
        try:
            parse_texts(content[:offset] + b"\0" + content[offset + 1 :], "a.parquet")
        except SpamsiftError:
            error_count += 1
    assert error_count
