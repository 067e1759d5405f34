"""Run commands in forks of one interpreter, which avoids an import of torch for each.

A fork of the test process would inherit the locks of its torch and ONNX Runtime threads.
Each line of stdin is a JSON request, and is answered by one line of stdout.
"""

import json
import os
import resource
import signal
import sys
import tempfile
import traceback

DASK_COMMAND = "score_dask"
FILE_EVENTS = {"open", "os.chmod", "os.mkdir", "os.remove", "os.rename", "os.rmdir"}


def run_request(request, event_file):
    """Send `signal` to this process before its file operation number `event_index`."""
    from spamsift.cli import dask_job, run_command

    def handle_audit_event(event, arguments):
        is_read = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event in FILE_EVENTS and not is_read and request["directory_name"] in str(arguments[0]):
            os.write(event_file.fileno(), b".")
            if os.fstat(event_file.fileno()).st_size - 1 == request.get("event_index"):
                signal.raise_signal(request["signal"])

    os.chdir(request["cwd"])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    if limit := request.get("max_file_size"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    sys.addaudithook(handle_audit_event)
    sys.argv = request["arguments"]
    try:
        dask_job.main() if sys.argv[0] == DASK_COMMAND else run_command(sys.argv)
    except SystemExit as error:
        return error.code or 0


def fork_request(request):
    with tempfile.TemporaryFile() as event_file, tempfile.TemporaryFile("w+") as output_file:
        if (process_id := os.fork()) == 0:
            exit_code = 1
            try:
                for stream in (sys.stdout, sys.stderr):
                    os.dup2(output_file.fileno(), stream.fileno())
                exit_code = run_request(request, event_file)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(exit_code)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        output_file.seek(0)
        event_count = os.fstat(event_file.fileno()).st_size
        return {"exit_code": exit_code, "output": output_file.read(), "event_count": event_count}


def serve_requests():
    import torch._dynamo  # noqa: F401 (torch imports it lazily, which takes seconds)

    from spamsift.adaptation.fit import _build_anchor_features
    from spamsift.cli import dask_job, training_runner  # noqa: F401

    _build_anchor_features()
    for line in sys.stdin:
        print(json.dumps(fork_request(json.loads(line))), flush=True)


if __name__ == "__main__":
    serve_requests()
