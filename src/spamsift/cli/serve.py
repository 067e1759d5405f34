"""`spamsift serve`."""

from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from spamsift.checkpoint.paths import PACKAGED_DIRECTORY, resolve_checkpoint_path
from spamsift.cli import options
from spamsift.cli.options import MAX_PORT, MODEL, NETWORK, OUTPUT, make_option
from spamsift.cli.terminal import print_diagnostic
from spamsift.errors import SpamsiftError
from spamsift.inference.classifier import Classifier


def run_serve_command(
    checkpoint: Annotated[
        str | None,
        make_option(MODEL, "--checkpoint DIR", "A checkpoint directory. Default: builtin."),
    ] = None,
    threshold: options.Threshold = None,
    rules_path: options.RulesPath = None,
    shadow_checkpoint: Annotated[
        str | None,
        make_option(MODEL, "--shadow DIR", "Also score with this checkpoint; count disagreements."),
    ] = None,
    log_path: Annotated[
        Path | None, make_option(OUTPUT, "--log FILE", "Append each decision, as JSON Lines.")
    ] = None,
    log_text: Annotated[
        bool, make_option(OUTPUT, "--log-text", "Include the text and the sender in the log.")
    ] = False,
    feedback_path: Annotated[
        Path | None,
        make_option(OUTPUT, "--feedback FILE.csv", "Enable POST /feedback, with this label file."),
    ] = None,
    host: Annotated[
        str, make_option(NETWORK, "--host ADDRESS", "Default: 127.0.0.1.")
    ] = "127.0.0.1",
    port: Annotated[
        int,
        make_option(NETWORK, "--port N", "Default: 8000; 0: any free port.", min=0, max=MAX_PORT),
    ] = 8000,
) -> None:
    """Serve the HTTP API and a demo page. SPAMSIFT_TOKEN sets a bearer token; SIGHUP reloads."""
    from spamsift.server.app import create_app
    from spamsift.server.authentication import read_token_from_environment
    from spamsift.server.decision_log import DecisionLog
    from spamsift.server.listener import bind_socket, format_url, install_sighup_handler, run_server
    from spamsift.server.service import Classifiers, Service

    def load_classifiers() -> Classifiers:
        primary = Classifier.load(checkpoint, threshold, rules_path)
        if shadow_checkpoint is None:
            return Classifiers(primary)
        return Classifiers(primary, Classifier.load(shadow_checkpoint).with_rules(primary.rules))

    token = read_token_from_environment("SPAMSIFT_TOKEN")
    twilio_token = read_token_from_environment("TWILIO_AUTH_TOKEN")
    if log_text and not log_path:
        raise SpamsiftError("--log-text requires --log; pass --log FILE")
    checkpoint_directory = resolve_checkpoint_path(checkpoint) or PACKAGED_DIRECTORY
    feedback_file = decision_log = None
    if feedback_path:
        from spamsift.adaptation.label_file import LabelFile

        options.validate_label_path(feedback_path, str(rules_path or ""), checkpoint_directory)
        feedback_file = LabelFile(feedback_path)
        feedback_file.create()
    if log_path:
        other_paths = [str(path) for path in (rules_path, feedback_path) if path]
        options.validate_output_file(log_path, other_paths, checkpoint_directory)
        decision_log = DecisionLog(log_path, log_text)
    service = Service(load_classifiers, decision_log)
    app, listener = create_app(service, token, twilio_token, feedback_file), bind_socket(host, port)
    install_sighup_handler(service.reload_files)
    print_diagnostic(f"Serving {service.classifiers.primary.name} at {format_url(listener)}")
    if token is None and not ip_address(listener.getsockname()[0]).is_loopback:
        print_diagnostic("This address has no authentication; set SPAMSIFT_TOKEN to require it.")
    run_server(app, listener)
