"""The interceptor in a real Jasmin, with every listener on loopback. Run `make test-jasmin`."""

import os
import signal
import socket
import struct
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
from helpers import REPOSITORY_ROOT, parse_json_lines

PREFIX = Path(os.environ.get("JASMIN_PREFIX", ""))
pytestmark = pytest.mark.skipif("JASMIN_PREFIX" not in os.environ, reason="run make test-jasmin")

LOOPBACK = "127.0.0.1"
LISTENER_SECTIONS = (
    "router",
    "client-management",
    "smpp-server",
    "smpp-server-pb",
    "http-api",
    "jcli",
    "interceptor",
)
HAM = "Running late, see you at home for dinner tonight. "
SCAM = "URGENT! You have won a £900 prize. To claim your $1000 call 09061701461 now. "
JCLI_COMMANDS = f"""group -a; gid users; ok
user -a; uid user; gid users; username user; password secret; ok
smppccm -a; cid unbound; host {LOOPBACK}; port {{unused_port}}; ok
mtrouter -a; type DefaultRoute; connector smppc(unbound); rate 0; ok
filter -a; fid review; type TagFilter; tag spamsift-review; ok
smppccm -a; cid held; host {LOOPBACK}; port {{unused_port}}; ok
mtrouter -a; type StaticMTRoute; order 10; filters review; connector smppc(held); rate 0; ok
mtinterceptor -a; type DefaultInterceptor; script python3({{script_path}}); ok"""


def allocate_ports(names):
    with ExitStack() as stack:
        return {
            name: stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1]
            for name in names
        }


def write_configuration(directory, ports):
    (directory / "etc/jasmin/store").mkdir(parents=True)
    (directory / "var/log/jasmin").mkdir(parents=True)
    [amqp_spec] = PREFIX.glob("lib/python3.11/site-packages/txamqp/specs/standard/amqp0-9-1.*")
    sections = [f"[{name}]\nbind = {LOOPBACK}\nport = {ports[name]}" for name in LISTENER_SECTIONS]
    sections[LISTENER_SECTIONS.index("jcli")] += "\nauthentication = False"
    sections += [
        f"[interceptor-client]\nhost = {LOOPBACK}\nport = {ports['interceptor']}",
        f"[redis-client]\nhost = {LOOPBACK}\nport = {ports['redis']}",
        f"[amqp-broker]\nhost = {LOOPBACK}\nport = {ports['amqp']}\nspec = {amqp_spec}",
    ]
    for name in ("jasmin.cfg", "interceptor.cfg"):
        (directory / "etc/jasmin" / name).write_text("\n".join(sections))
    (directory / "rabbitmq.conf").write_text(f"listeners.tcp.1 = {LOOPBACK}:{ports['amqp']}\n")


def run_jcli_commands(port, commands):
    with socket.create_connection((LOOPBACK, port), 30) as console:

        def read_until_prompt():
            output = b""
            while not output.endswith((b"jcli : ", b"> ")):
                output += (chunk := console.recv(4096))
                assert chunk, output
            return output

        console.sendall(b"\r\n")  # without authentication, there is no initial prompt
        read_until_prompt()
        for line in commands.splitlines():
            output = b""
            for command in line.split("; "):
                console.sendall(command.encode() + b"\r\n")
                output += read_until_prompt()
            assert b"Successfully" in output, output


@pytest.fixture(scope="module")
def jasmin(start_server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("jasmin")
    ports = allocate_ports([*LISTENER_SECTIONS, "redis", "amqp", "epmd", "erlang", "unused"])
    write_configuration(directory, ports)
    (directory / "rules.toml").write_text("block.patterns = ['^(a|aa)+$']")
    with ExitStack() as stack:
        options = [
            "--log",
            directory / "log.jsonl",
            "--log-text",
            "--rules",
            directory / "rules.toml",
        ]
        server = stack.enter_context(start_server(*options))
        environment = {
            "PATH": f"{PREFIX}/bin:{os.defpath}",
            "HOME": str(directory),
            "ROOT_PATH": str(directory),
            "LANG": "C.UTF-8",
            "SPAMSIFT_URL": server.url,
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(ports["epmd"]),
            "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(ports["erlang"]),
            "RABBITMQ_CONFIG_FILE": str(directory / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(directory / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(directory / "rabbitmq"),
            "RABBITMQ_LOG_BASE": str(directory),
        }
        process_ids = []

        def start_daemon(port_name, *command):
            output_path = directory / f"{port_name}.out"
            process = subprocess.Popen(
                list(map(str, command)),
                env=environment,
                cwd=directory,
                process_group=0,
                stdin=subprocess.DEVNULL,
                stdout=stack.enter_context(output_path.open("w")),
                stderr=subprocess.STDOUT,
            )
            stack.enter_context(process)
            stack.callback(os.killpg, process.pid, signal.SIGTERM)
            process_ids.append(process.pid)
            deadline = time.monotonic() + 180
            while time.monotonic() < deadline:
                with (
                    suppress(ConnectionError),
                    socket.create_connection((LOOPBACK, ports[port_name])),
                ):
                    return
                assert process.poll() is None, output_path.read_text()
                time.sleep(0.2)
            pytest.fail(output_path.read_text())

        start_daemon("epmd", "epmd")
        start_daemon("redis", "redis-server", "--bind", LOOPBACK, "--port", ports["redis"])
        start_daemon("amqp", "rabbitmq-server")
        start_daemon("interceptor", "interceptord.py")
        start_daemon("jcli", "jasmind.py", "--enable-interceptor-client")
        script_path = REPOSITORY_ROOT / "deploy/jasmin_interceptor.py"
        commands = JCLI_COMMANDS.format(unused_port=ports["unused"], script_path=script_path)
        run_jcli_commands(ports["jcli"], commands)
        yield SimpleNamespace(
            server=server, ports=ports, directory=directory, process_ids=process_ids
        )


def send_over_http(jasmin, text, coding=0):
    content = {"hex-content": text.encode("utf-16-be").hex()} if coding else {"content": text}
    fields = {
        "username": "user",
        "password": "secret",
        "from": "1555",
        "to": "1666",
        "coding": coding,
    }
    url = f"http://{LOOPBACK}:{jasmin.ports['http-api']}/send"
    return requests.post(url, fields | content, timeout=30)


def read_last_text(jasmin):
    return parse_json_lines((jasmin.directory / "log.jsonl").read_text())[-1]["text"]


def test_every_listener_is_on_loopback(jasmin):
    import psutil

    daemons = list(map(psutil.Process, jasmin.process_ids))
    addresses = {
        connection.laddr.ip
        for daemon in daemons
        for process in (daemon, *daemon.children(recursive=True))
        for connection in process.net_connections()
    }
    assert addresses - {"::1"} == {LOOPBACK}


@pytest.mark.parametrize("repeat_count", [1, 4])
@pytest.mark.parametrize("coding", [0, 8])
@pytest.mark.parametrize(
    ("text", "expected_status"), [(HAM, 200), (SCAM, 403)], ids=["ham", "scam"]
)
def test_http_message_is_decoded_and_filtered(jasmin, text, expected_status, coding, repeat_count):
    assert send_over_http(jasmin, text * repeat_count, coding).status_code == expected_status
    assert read_last_text(jasmin) == text * repeat_count


@pytest.mark.parametrize(("text", "expected_status"), [(HAM, 0), (SCAM, 0x45)], ids=["ham", "scam"])
def test_smpp_parts_are_joined_and_filtered(jasmin, text, expected_status):
    with socket.create_connection((LOOPBACK, jasmin.ports["smpp-server"]), 30) as connection:

        def send_pdu(command_id, body):
            connection.sendall(struct.pack(">4I", 16 + len(body), command_id, 0, 1) + body)
            length, _, status, _ = struct.unpack(">4I", connection.recv(16, socket.MSG_WAITALL))
            if length > 16:
                connection.recv(length - 16, socket.MSG_WAITALL)
            return status

        assert send_pdu(9, b"user\0secret\0\0\x34\0\0\0") == 0  # bind_transceiver
        for part_number, part in enumerate((text[:30], text[30:]), 1):
            content = bytes([5, 0, 3, 7, 2, part_number]) + part.encode("utf-16-be")
            # submit_sm, with esm_class 0x40 (user data header) and data_coding 8
            fields = b"\0\1\1" b"1555\0\1\1" b"1666\0\x40\0\0\0\0\0\0\x08\0"  # fmt: skip
            status = send_pdu(4, fields + bytes([len(content)]) + content)
    assert (status, read_last_text(jasmin)) == (expected_status, text)


def test_review_tag_selects_a_route(jasmin):
    assert send_over_http(jasmin, "a" * 80 + "b").ok
    assert "[cid:held]" in (jasmin.directory / "var/log/jasmin/http-api.log").read_text()


def test_messages_pass_if_the_service_is_suspended_or_stopped(jasmin):
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        jasmin.server.process.send_signal(signal_number)
        responses = [
            send_over_http(jasmin, text * 4, coding) for text in (HAM, SCAM) for coding in (0, 8)
        ]
        assert [response.status_code for response in responses] == [200] * 4
        print(signal_number.name, [response.elapsed.total_seconds() for response in responses])
        time.sleep(2)  # until the interceptor calls the service again
