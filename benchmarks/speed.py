"""Time spamsift and its peers from raw text to verdict. Run it on an idle machine."""

import argparse
import compileall
import platform
import tempfile
from pathlib import Path

from peers import train_cached_transformer
from timing import commands, load_workloads, scoring, service, training, workflow

from spamsift import Classifier
from spamsift.checkpoint.paths import PACKAGED_DIRECTORY
from spamsift.data.dataset import Dataset
from spamsift.inference.onnx_model import CPU_COUNT

SECTIONS = ["training", "scoring", "commands", "workflow", "service"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", dest="sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument(
        "--checkpoint",
        type=Path,
        help="a default-preset checkpoint; if omitted, train and time one",
    )
    parser.add_argument(
        "--work",
        dest="work_directory",
        type=Path,
        default=Path("data/benchmark"),
        help="directory for trained models and input files",
    )
    parser.add_argument(
        "--messages", dest="message_count", type=int, default=100_000, help="large input size"
    )
    parser.add_argument(
        "--notices",
        dest="notice_paths",
        type=Path,
        nargs="+",
        default=[],
        help="labeled files of notices; default: the built-in test rows",
    )
    parser.add_argument(
        "--seconds",
        dest="duration_seconds",
        type=float,
        default=60,
        help="duration of the load test",
    )
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    python_version = platform.python_version()
    print(f"{platform.platform()}, {CPU_COUNT} cores, Python {python_version}", flush=True)

    # Installation byte-compiles the peers, but not an editable checkout.
    compileall.compile_dir(PACKAGED_DIRECTORY.parent, quiet=1)
    args.work_directory.mkdir(parents=True, exist_ok=True)
    checkpoint_directory, training_seconds = args.checkpoint, None
    if checkpoint_directory is None:
        checkpoint_directory = Path(tempfile.mkdtemp(prefix="run-", dir=args.work_directory))
        training_seconds = training.time_default_training(checkpoint_directory)
    dataset = Dataset.from_checkpoint(checkpoint_directory)
    workloads = load_workloads(dataset, args.notice_paths)
    chat_texts = [message.text for message in workloads["chat"]]
    classifiers = {
        "default": Classifier.load(checkpoint_directory),
        "packaged": Classifier.load("builtin"),
    }
    needs_peers = set(args.sections) - {"workflow", "service"}
    linear_peers = training.train_linear_peers(dataset) if needs_peers else {}

    if "training" in args.sections:
        training.run_benchmark(training_seconds, dataset, linear_peers)
    if "scoring" in args.sections:
        distilbert_directory = train_cached_transformer("distilbert", checkpoint_directory)
        scoring.run_benchmark(
            classifiers, dataset, workloads, args.message_count, distilbert_directory, linear_peers
        )
    if "commands" in args.sections:
        distilbert_directory = train_cached_transformer("distilbert", checkpoint_directory)
        commands.measure_cold_start(
            classifiers, linear_peers, distilbert_directory, args.work_directory
        )
        commands.measure_file_throughput(
            classifiers, chat_texts, args.message_count, args.work_directory
        )
    if "workflow" in args.sections:
        workflow.run_benchmark(workloads["chat"], args.message_count, args.work_directory)
    if "service" in args.sections:
        service.run_benchmark(classifiers["packaged"], chat_texts, args.duration_seconds)


if __name__ == "__main__":
    main()
