"""A load test of the HTTP service on loopback. The clients share the server's cores.

To run only the latency and logging benchmarks: PYTHONPATH=benchmarks python -m timing.service
"""

import argparse
import asyncio
import json
import random
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import batched, cycle, repeat
from pathlib import Path

import numpy as np
import psutil

from spamsift import Classifier
from spamsift.data.sources import load_source
from spamsift.labels import Kind
from spamsift.readers.records import ReaderOptions
from timing import (
    CLI_COMMAND,
    generate_unique_texts,
    print_table_header,
    print_table_row,
    time_call,
)

CONNECTION_COUNT = 32
FIXED_REQUEST_RATE = 200  # per second
LOG_ROUND_COUNT = 3
CLASSIFY_REQUEST = b"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b"
HEALTH_REQUEST = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


@dataclass
class LoadTestResult:
    classify_latencies: list[float] = field(default_factory=list)  # in seconds
    health_latencies: list[float] = field(default_factory=list)
    rss_samples_mb: list[float] = field(default_factory=list)
    error_count: int = 0


def run_benchmark(classifier: Classifier, texts: list[str], seconds: float) -> None:
    texts = generate_unique_texts(texts, 102_400)
    api_throughput = 10_000 / time_call(lambda: classifier.classify_many(texts[:10_000]))
    print_table_header(
        "Service",
        "Messages per request",
        "Requests per second",
        "Relative to the Python API",
        "p99 ms",
        "Errors",
        "Max /health ms",
        "MB at midpoint",
        "MB at end",
    )
    with start_server(classifier.directory) as (server, port):
        for batch_size, duration in ((1, seconds), (256, seconds / 4)):
            requests = build_requests(texts, batch_size)
            result = asyncio.run(run_load_test(port, requests, duration, server))
            request_rate = len(result.classify_latencies) / duration
            print_table_row(
                [
                    batch_size,
                    f"{request_rate:,.0f}",
                    f"{request_rate * batch_size / api_throughput:.0%}",
                    f"{np.quantile(result.classify_latencies, 0.99) * 1000:.0f}",
                    result.error_count,
                    f"{max(result.health_latencies) * 1000:.0f}",
                    f"{result.rss_samples_mb[len(result.rss_samples_mb) // 2]:.0f}",
                    f"{result.rss_samples_mb[-1]:.0f}",
                ]
            )


def run_gateway_benchmark(checkpoint: Path | str, notices: list[str], seconds: float) -> None:
    """Measure the latency at a fixed request rate, and the throughput with and without --log."""
    requests = build_requests(notices, 1)
    with (
        tempfile.TemporaryDirectory() as directory,
        start_server(checkpoint) as plain_server,
        start_server(checkpoint, "--log", Path(directory, "log.jsonl")) as logging_server,
    ):
        # Alternate between the servers, so that a drift in machine speed affects both.
        rates, error_count = np.zeros(2), 0
        for _ in range(LOG_ROUND_COUNT):
            for index, (server, port) in enumerate((plain_server, logging_server)):
                result = asyncio.run(
                    run_load_test(port, requests, seconds / LOG_ROUND_COUNT, server)
                )
                rates[index] += len(result.classify_latencies) / seconds
                error_count += result.error_count
        result = asyncio.run(run_fixed_rate_test(plain_server[1], requests, seconds))
    print_table_header("Service, one notice per request", "Measurement", "Value")
    for percentile in (50, 99):
        milliseconds = np.percentile(result.classify_latencies, percentile) * 1000
        print_table_row(
            [f"p{percentile} ms at {FIXED_REQUEST_RATE} requests per second", f"{milliseconds:.1f}"]
        )
    print_table_row(["Requests per second", f"{rates[0]:,.0f}"])
    print_table_row(["Requests per second with --log", f"{rates[1]:,.0f}"])
    print_table_row(["Relative rate with --log", f"{rates[1] / rates[0]:.0%}"])
    print_table_row(["Errors", error_count + result.error_count])


@contextmanager
def start_server(checkpoint: Path | str, *options: object) -> Iterator[tuple[psutil.Process, int]]:
    command = [*CLI_COMMAND, "serve", "--checkpoint", checkpoint, "--port", "0", *options]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server, int(server.stderr.readline().rsplit(":", 1)[1])
        finally:
            server.terminate()


def build_requests(texts: list[str], batch_size: int) -> list[bytes]:
    bodies = [
        json.dumps({"texts": batch}).encode() for batch in batched(texts, batch_size, strict=True)
    ]
    return [CLASSIFY_REQUEST % (len(body), body) for body in bodies]


async def send_request(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: bytes
) -> bool:
    """Return whether the response has status 200."""
    writer.write(request)
    headers = await reader.readuntil(b"\r\n\r\n")
    await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
    return headers.startswith(b"HTTP/1.1 200")


async def run_fixed_rate_test(port: int, requests: list[bytes], seconds: float) -> LoadTestResult:
    """Latency starts at the scheduled send time, so it includes any wait for a connection."""
    result, start_time = LoadTestResult(), time.perf_counter() + 0.5

    async def run_client(first_index: int) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for index in range(first_index, int(seconds * FIXED_REQUEST_RATE), CONNECTION_COUNT):
            scheduled_time = start_time + index / FIXED_REQUEST_RATE
            await asyncio.sleep(scheduled_time - time.perf_counter())
            is_success = await send_request(reader, writer, requests[index % len(requests)])
            result.classify_latencies.append(time.perf_counter() - scheduled_time)
            result.error_count += not is_success
        writer.close()

    await asyncio.gather(*map(run_client, range(CONNECTION_COUNT)))
    return result


async def run_load_test(
    port: int, all_requests: list[bytes], seconds: float, server: psutil.Process
) -> LoadTestResult:
    classify_requests = cycle(all_requests)
    result = LoadTestResult()

    async def run_client(
        requests: Iterator[bytes], latencies: list[float], deadline: float, poll_interval: float = 0
    ) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (start_time := time.perf_counter()) < deadline:
            is_success = await send_request(reader, writer, next(requests))
            result.error_count += not is_success
            if time.perf_counter() < deadline:
                latencies.append(time.perf_counter() - start_time)
            if poll_interval:
                result.rss_samples_mb.append(server.memory_info().rss / 1e6)
                await asyncio.sleep(poll_interval)
        writer.close()

    await run_client(classify_requests, [], time.perf_counter() + 1)  # warmup
    deadline = time.perf_counter() + seconds
    classify_clients = [
        run_client(classify_requests, result.classify_latencies, deadline)
        for _ in range(CONNECTION_COUNT)
    ]
    health_client = run_client(
        repeat(HEALTH_REQUEST), result.health_latencies, deadline, poll_interval=0.25
    )
    await asyncio.gather(*classify_clients, health_client)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=run_gateway_benchmark.__doc__)
    parser.add_argument("--checkpoint", default="builtin")
    parser.add_argument(
        "--notices", default="builtin", help="a labeled file; default: the built-in notices"
    )
    parser.add_argument("--seconds", type=float, default=15, help="duration of each measurement")
    args = parser.parse_args()
    messages = load_source(args.notices, ReaderOptions()).messages
    if args.notices == "builtin":
        messages = [message for message in messages if message.kind == Kind.NOTICE]
    notices = [message.text for message in messages]
    random.Random(0).shuffle(notices)
    run_gateway_benchmark(args.checkpoint, notices, args.seconds)


if __name__ == "__main__":
    main()
