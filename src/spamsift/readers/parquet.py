"""Read Parquet files, including the schema metadata that pandas and Hugging Face write."""

import json
import math
from collections.abc import Iterator
from typing import IO, Any

from spamsift.readers.decoding import MAX_LINE_LENGTH
from spamsift.readers.records import BATCH_SIZE, NumberedRecord, Record
from spamsift.readers.streams import validate_uncompressed_size


def read_parquet_batches(
    stream: IO[bytes], decode_class_labels: bool
) -> Iterator[list[NumberedRecord]]:
    import pyarrow.parquet

    parquet_file = pyarrow.parquet.ParquetFile(stream)
    schema = parquet_file.schema_arrow
    class_names = _parse_class_names(schema.metadata or {}) if decode_class_labels else {}
    # pandas stores a RangeIndex in the metadata instead of a column.
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    range_indexes = [index for index in indexes if isinstance(index, dict) and index["name"]]

    def build_record(row_index: int, row: Record) -> NumberedRecord:
        row |= {
            index["name"]: index["start"] + row_index * index["step"] for index in range_indexes
        }
        row |= {
            column: names.get(row[column]) for column, names in class_names.items() if column in row
        }
        return row_index + 1, {column: _replace_non_finite(cell) for column, cell in row.items()}

    row_offset = 0
    for group_index in range(parquet_file.num_row_groups):
        batch_size = _compute_batch_size(stream, parquet_file, group_index)
        for batch in parquet_file.iter_batches(batch_size, [group_index], use_threads=False):
            rows = enumerate(batch.to_pylist(), row_offset)
            yield [build_record(row_index, row) for row_index, row in rows]
            row_offset += len(batch)


def _compute_batch_size(stream: IO[bytes], parquet_file: Any, group_index: int) -> int:
    """Validate the decoded size of a row group, and return a batch size that bounds memory use.

    Dictionary encoding stores a repeated text once, so the sizes in the metadata are too low.
    """
    import pyarrow.compute
    import pyarrow.parquet

    row_group = parquet_file.metadata.row_group(group_index)
    validate_uncompressed_size(row_group.total_byte_size)
    # For a corrupt column, reading a row raises an exception, while `row_group.column` aborts.
    if next(parquet_file.iter_batches(1, [group_index], use_threads=False), None) is None:
        return 1
    chunks = [row_group.column(index) for index in range(row_group.num_columns)]
    dictionary_columns = [chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page]
    dictionary_file = pyarrow.parquet.ParquetFile(
        stream, metadata=parquet_file.metadata, read_dictionary=dictionary_columns
    )
    first_row = next(dictionary_file.iter_batches(1, [group_index], use_threads=False))
    value_lengths = [
        pyarrow.compute.binary_length(column.dictionary).to_numpy()
        for column in first_row.columns
        if len(getattr(column, "dictionary", []))
    ]
    cell_count = sum(chunk.num_values for chunk in chunks)
    mean_row_bytes = sum(lengths.mean() for lengths in value_lengths)
    max_row_bytes = sum(int(lengths.max()) for lengths in value_lengths)
    validate_uncompressed_size(cell_count + row_group.num_rows * mean_row_bytes)
    return min(BATCH_SIZE, 1 + MAX_LINE_LENGTH // (1 + max_row_bytes))


def _parse_class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """Map each Hugging Face ClassLabel column to its names by index. A missing label is -1."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _replace_non_finite(cell: Any) -> Any:
    """pandas writes a missing value as NaN, which JSON cannot represent."""
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell
