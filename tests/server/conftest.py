import os
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import requests
from helpers import CLI_COMMAND
from prometheus_client.parser import text_string_to_metric_families

RULES_TOML = """
allow.senders = ["My Bank"]
allow.patterns = ["quiz"]
block.patterns = ["zebra", "^(a|aa)+$"]
"""


class RunningServer(SimpleNamespace):
    def classify_text(self, text, **query):
        response = requests.post(f"{self.url}/classify/text", text.encode(), params=query)
        response.raise_for_status()
        return response.json()

    def reload_files(self):
        """Send SIGHUP, and return the line that reports the result."""
        self.process.send_signal(signal.SIGHUP)
        return self.process.stdout.readline().decode()

    def sum_samples(self, metric_name, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(requests.get(f"{self.url}/metrics").text)
            for sample in family.samples
            if sample.name == metric_name and labels.items() <= sample.labels.items()
        )


@contextmanager
def run_server(*arguments, **environment):
    command = [*CLI_COMMAND, "serve", "--port", "0", *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")}
    with subprocess.Popen(command, env=inherited | environment, **streams) as process:
        try:
            first_line = process.stdout.readline().decode()
            assert first_line.startswith("Serving"), first_line
            url = first_line.split()[-1]
            requests.get(f"{url}/health", timeout=30)
            port = int(url.rsplit(":", 1)[1])
            yield RunningServer(url=url, port=port, pid=process.pid, process=process)
        finally:
            process.terminate()
        assert process.stdout.read() == b"", "expected no log output, and so no message text"


@pytest.fixture(scope="session")
def start_server():
    return run_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    rules_path = tmp_path_factory.mktemp("server") / "rules.toml"
    rules_path.write_text(RULES_TOML)
    with run_server("--rules", rules_path) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def server_url(server):
    return server.url


@pytest.fixture(scope="session")
def authenticated_server_url(tmp_path_factory):
    feedback_path = tmp_path_factory.mktemp("server") / "feedback.csv"
    with run_server("--feedback", feedback_path, SPAMSIFT_TOKEN="test-token\n") as running_server:
        yield running_server.url
