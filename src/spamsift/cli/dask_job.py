"""Classify a partitioned Parquet or CSV dataset on Dask, and write the result as Parquet."""

import argparse
import glob
import logging
import sys
from pathlib import Path
from typing import NamedTuple, cast, override

import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
from distributed import Client, Worker, WorkerPlugin, get_worker

from spamsift.checkpoint.output_directory import publish_directory
from spamsift.cli.options import build_reader_options, select_checkpoint
from spamsift.cli.rows import classify_rows, rename_conflicting_columns
from spamsift.cli.terminal import (
    ERROR_EXIT_CODE,
    INTERRUPT_EXIT_CODE,
    install_termination_handlers,
    print_diagnostic,
    print_error,
)
from spamsift.errors import SpamsiftError
from spamsift.filesystem import open_private
from spamsift.inference.classifier import Classifier
from spamsift.inference.rules import Rules
from spamsift.readers.formats import InputFormat
from spamsift.readers.records import ReaderOptions, Record, format_cell
from spamsift.readers.table import TableReader

RESULT_COLUMN_TYPES = {
    "label": "string",
    "spam_probability": "float64",
    "error": "string",
    "kind": "string",
    "action": "string",
    "rule": "string",
    "model": "string",
}


class ClassifierPlugin(WorkerPlugin):
    """Loads the classifier once per worker, including workers that join later."""

    name = "spamsift"

    def __init__(self, checkpoint_directory: Path, rules: Rules | None) -> None:
        self.checkpoint_directory, self.rules = checkpoint_directory, rules

    @override
    def setup(self, worker: Worker) -> None:
        self.classifier = Classifier.load(self.checkpoint_directory).with_rules(self.rules)


class Partition(NamedTuple):
    path: Path
    partition_keys: Record  # the columns encoded in Hive-style directory names, such as day=3/


def find_partitions(input_location: str) -> list[Partition]:
    if not Path(input_location).is_dir():
        file_names = sorted(glob.glob(input_location))  # noqa: PTH207 (it may be absolute)
        return [Partition(Path(file_name).absolute(), {}) for file_name in file_names]
    dataset = pyarrow.dataset.dataset(Path(input_location).absolute(), partitioning="hive")
    return [
        Partition(
            Path(fragment.path), pyarrow.dataset.get_partition_keys(fragment.partition_expression)
        )
        for fragment in dataset.get_fragments()
    ]


def infer_schema(partition: Partition, reader_options: ReaderOptions) -> pa.Schema:
    """Parquet columns keep their types. The columns of every other format are strings."""
    reader = TableReader(partition.path, reader_options)
    first_batch = next(iter(reader), None)
    if first_batch is None:
        return pa.schema([])
    column_types = dict.fromkeys(reader.column_names, pa.string())
    if reader.input_format == InputFormat.PARQUET:
        column_types |= _infer_types(first_batch[0].other_fields)
        for field in pyarrow.parquet.read_schema(partition.path):
            is_dictionary = pa.types.is_dictionary(field.type)
            column_types[field.name] = field.type.value_type if is_dictionary else field.type
    column_types |= _infer_types(partition.partition_keys)
    return pa.schema(column_types | {reader.text_column: pa.string()})


def _infer_types(record: Record) -> dict[str, pa.DataType]:
    return {name: pa.scalar(value).type for name, value in record.items()}


def build_output_schema(input_schema: pa.Schema) -> pa.Schema:
    column_names = rename_conflicting_columns(input_schema.names, RESULT_COLUMN_TYPES)
    fields = [field.with_name(name) for field, name in zip(input_schema, column_names, strict=True)]
    schema = pa.schema([*fields, *RESULT_COLUMN_TYPES.items()])
    # Without this metadata, pandas reads integer columns with nulls as floats and rounds long ids.
    nullable_dtypes = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    empty_frame = schema.empty_table().to_pandas(types_mapper=nullable_dtypes.get)
    return schema.with_metadata(pa.Schema.from_pandas(empty_frame, preserve_index=False).metadata)


def classify_partition(
    partition: Partition, output_path: Path, reader_options: ReaderOptions, input_schema: pa.Schema
) -> int:
    """Classify the same rows as `spamsift classify`, and return the count of rejected rows."""
    classifier = cast(ClassifierPlugin, get_worker().plugins[ClassifierPlugin.name]).classifier
    reader = TableReader(partition.path, reader_options)
    output_schema = build_output_schema(input_schema)
    error_count = 0
    with (
        open(output_path, "wb", opener=open_private) as file,
        pyarrow.parquet.ParquetWriter(file, output_schema) as writer,
    ):
        for rows in reader:
            input_records = [
                {**partition.partition_keys, **row.other_fields, reader.text_column: row.text}
                for row in rows
            ]
            results = classify_rows(classifier, rows)
            error_count += sum(result.verdict is None for result in results)
            result_records = [
                {"model": classifier.name, "error": result.error}
                | (result.verdict._asdict() if result.verdict else {})
                for result in results
            ]
            columns = [
                [_convert_cell(record.get(field.name), field) for record in input_records]
                for field in input_schema
            ]
            columns += [
                [record.get(name) for record in result_records] for name in RESULT_COLUMN_TYPES
            ]
            writer.write_table(pa.table(columns, schema=output_schema))
    return error_count


def _convert_cell(cell: object, field: pa.Field) -> object:
    return format_cell(cell) if cell is not None and field.type == pa.string() else cell


def classify_partitions(
    client: Client,
    partitions: list[Partition],
    output_directory: Path,
    reader_options: ReaderOptions,
) -> int:
    """Return the count of rejected rows."""
    schemas = client.gather(client.map(infer_schema, partitions, reader_options=reader_options))
    input_schema = pa.unify_schemas(schemas, promote_options="permissive")
    output_paths = [
        output_directory.absolute() / f"part.{index:05}.parquet" for index in range(len(partitions))
    ]
    futures = client.map(
        classify_partition,
        partitions,
        output_paths,
        reader_options=reader_options,
        input_schema=input_schema,
    )
    return sum(client.gather(futures))


def create_client(scheduler_address: str | None) -> Client:
    if scheduler_address:
        return Client(scheduler_address)
    return Client(
        n_workers=2, threads_per_worker=1, dashboard_address=None, silence_logs=logging.CRITICAL
    )


def run_job(arguments: argparse.Namespace) -> int:
    """Return the exit code."""
    reader_options = build_reader_options(
        text_column=arguments.text_column,
        sender_column=arguments.sender_column,
        encoding=arguments.encoding,
        sheet=arguments.sheet,
    )
    classifier = Classifier.load(select_checkpoint(arguments.checkpoint), rules=arguments.rules)
    partitions = find_partitions(arguments.input)
    if not partitions:
        raise SpamsiftError(f"no file matches {arguments.input}; check the path")
    with (
        publish_directory(arguments.output) as directory,
        create_client(arguments.scheduler) as client,
    ):
        client.register_plugin(ClassifierPlugin(classifier.directory, classifier.rules))
        error_count = classify_partitions(client, partitions, directory, reader_options)
    print_diagnostic(f"Wrote {arguments.output} with the checkpoint {classifier.name}")
    if error_count:
        print_error(f"{error_count:,} rows were rejected; see the column error of the output")
    return ERROR_EXIT_CODE if error_count else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", help="a Parquet directory, or a glob such as 'parts/*.csv'")
    parser.add_argument("output", type=Path, help="a new directory")
    parser.add_argument("--text-column", help="the text column: name or number")
    parser.add_argument("--sender-column", help="the sender column: name or number")
    parser.add_argument("--encoding", help="such as cp1251; default: detected")
    parser.add_argument("--sheet", help="the worksheet: name or number")
    parser.add_argument(
        "--checkpoint",
        help="a directory with the same path on every worker, or builtin; default: the latest run",
    )
    parser.add_argument("--rules", help="a TOML file of senders, domains and patterns")
    parser.add_argument("--scheduler", help="the scheduler address; default: two local workers")
    arguments = parser.parse_args()
    if arguments.output.exists():
        parser.error(f"{arguments.output} already exists; pass a new output directory")
    install_termination_handlers()
    try:
        sys.exit(run_job(arguments))
    except (SpamsiftError, OSError, pa.ArrowException) as error:
        print_error(str(error))
        sys.exit(ERROR_EXIT_CODE)
    except KeyboardInterrupt:
        sys.exit(INTERRUPT_EXIT_CODE)
