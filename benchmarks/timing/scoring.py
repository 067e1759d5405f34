"""The Python API: each model's throughput and error count."""

import random
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import peers
import torch
from safetensors.numpy import load_file

from spamsift import Classifier
from spamsift.arrays import BoolArray, FloatArray
from spamsift.checkpoint.paths import WEIGHTS_FILE
from spamsift.data.dataset import Dataset
from spamsift.data.message import Message, get_spam_mask, prefer_real_messages
from spamsift.text.tokenizer import WINDOW_TOKENS
from spamsift.training import load_model, make_loader
from spamsift.training.loading import parse_model_config
from spamsift.training.loss import compute_last_token_logits
from timing import (
    TEXTS_PER_LONG_MESSAGE,
    TrainedPeer,
    generate_unique_texts,
    print_table_header,
    print_table_row,
    time_call,
)

TARGET_SECONDS = 3  # per measurement; a slow model runs on a sample of the input
COMPARED_PAIRS = [
    ("default", "DistilBERT, ONNX int8"),
    ("packaged", "DistilBERT, ONNX int8"),
    ("packaged", "Character SVM"),
]
MATMUL_GRAPH = """<ir_version: 10, opset_import: ["": 20]>
product (uint8[N, K] x) => (int32[N, K] y) { y = MatMulInteger(x, w) }"""
type Predictor = Callable[[list[str]], FloatArray | BoolArray]  # a value above 0 means spam


def predict_spam(classifier: Classifier, texts: list[str]) -> BoolArray:
    return np.array([prediction.label == "spam" for prediction in classifier.classify_many(texts)])


def run_benchmark(
    classifiers: dict[str, Classifier],
    dataset: Dataset,
    workloads: dict[str, list[Message]],
    message_count: int,
    distilbert_directory: Path,
    linear_peers: dict[str, TrainedPeer],
) -> None:
    full_model = classifiers["default"].with_model(classifiers["default"].model, None)
    predictors: dict[str, Predictor] = {
        **{name: partial(predict_spam, classifier) for name, classifier in classifiers.items()},
        "default, no early exit": partial(predict_spam, full_model),
        **{name: peer.classifier.compute_scores for name, peer in linear_peers.items()},
        "DistilBERT, bf16": peers.DistilBERT(distilbert_directory).compute_scores,
        "DistilBERT, ONNX int8": peers.DistilBERTInt8(distilbert_directory).compute_scores,
    }
    workload_texts = {
        workload: [message.text for message in messages] for workload, messages in workloads.items()
    }
    batch_inputs = {
        "1,000 chat": generate_unique_texts(workload_texts["chat"], 1000),
        f"{message_count:,} chat": generate_unique_texts(workload_texts["chat"], message_count),
        "All of UCI": [message.text for message in prefer_real_messages(dataset.messages)],
        "Notices": workload_texts["notices"],
        "Long": generate_unique_texts(workload_texts["chat"], 5000, TEXTS_PER_LONG_MESSAGE),
    }
    error_columns = [f"Errors in {len(texts)} {name}" for name, texts in workload_texts.items()]
    print_table_header(
        "Messages per second", "Model", *error_columns, "1 chat", "1 notice", *batch_inputs
    )
    throughputs = {}
    for name, predict in predictors.items():
        error_counts = [
            ((predict(workload_texts[workload]) > 0) != get_spam_mask(messages)).sum()
            for workload, messages in workloads.items()
        ]
        throughputs[name] = [
            *(measure_unbatched_throughput(predict, texts) for texts in workload_texts.values()),
            *(measure_batched_throughput(predict, texts) for texts in batch_inputs.values()),
        ]
        print_table_row([name, *error_counts, *(f"{value:,.0f}" for value in throughputs[name])])
    for name, peer_name in COMPARED_PAIRS:
        speedups = [
            f"{ratio:.2f}×" for ratio in np.divide(throughputs[name], throughputs[peer_name])
        ]
        print_table_row([f"{name} relative to {peer_name}", "", "", *speedups])

    column_names = ("Model", "Labels equal to torch fp32", "Fraction of peak int8 matmul rate")
    print_table_header("ONNX export", *column_names)
    all_texts = [text for texts in workload_texts.values() for text in texts]
    for name, classifier in classifiers.items():
        matches = compare_labels_with_torch(classifier, all_texts)
        utilization = measure_matmul_utilization(classifier)
        print_table_row([name, f"{matches.sum():,} of {len(matches):,}", f"{utilization:.0%}"])


def measure_unbatched_throughput(predict: Predictor, texts: list[str]) -> float:
    sample = random.Random(0).choices(texts, k=150)
    return len(sample) / time_call(lambda: [predict([text]) for text in sample])


def measure_batched_throughput(predict: Predictor, texts: list[str]) -> float:
    """Time about `TARGET_SECONDS` of `texts`. For a much shorter input, take the best of 3."""
    texts = random.Random(0).sample(texts, len(texts))
    estimated_throughput = 200 / time_call(lambda: predict(texts[-200:]))
    target_count = estimated_throughput * TARGET_SECONDS
    sample = texts[: max(300, int(target_count))]
    repeat_count = 3 if len(sample) < target_count / 3 else 1
    return len(sample) / time_call(lambda: predict(sample), repeat_count)


def compare_labels_with_torch(classifier: Classifier, texts: list[str]) -> BoolArray:
    model, tokenizer = load_model(classifier.directory)
    # make_loader encodes only the first window. Sorting by length minimizes padding.
    texts = sorted((text for text in texts if len(tokenizer.encode(text)) < WINDOW_TOKENS), key=len)
    with torch.no_grad():
        loader = make_loader(texts, [0] * len(texts), tokenizer, batch_size=16)
        logits = torch.cat([compute_last_token_logits(model, input_ids) for input_ids, _ in loader])
    torch_predictions = logits.softmax(dim=1)[:, 1].numpy() > classifier.policy.threshold
    return torch_predictions == predict_spam(classifier, texts)


def measure_matmul_utilization(classifier: Classifier) -> float:
    """Return the blocks' multiplications per second, relative to a graph of one int8 matmul."""
    config = parse_model_config(classifier.directory, classifier.manifest)
    tensors = load_file(classifier.directory / WEIGHTS_FILE)
    weight_count = sum(
        tensor.size for name, tensor in tensors.items() if re.fullmatch(r"h\..*coarse", name)
    )
    weight_count -= 3 * config.hidden_size * config.intermediate_size  # the last MLP gets 1 token
    windows = [list(range(1, 33))] * 512
    model_seconds = time_call(lambda: classifier.model.compute_logits(windows), repeat_count=2)
    model_rate = weight_count * sum(map(len, windows)) / model_seconds

    matrix_size = 1024
    matmul_model = onnx.parser.parse_model(MATMUL_GRAPH)
    weight = np.ones((matrix_size, matrix_size), np.int8)
    matmul_model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    session = onnxruntime.InferenceSession(matmul_model.SerializeToString())
    inputs = np.ones((4 * matrix_size, matrix_size), np.uint8)
    matmul_seconds = time_call(lambda: session.run(None, {"x": inputs}), repeat_count=30)
    return model_rate / (len(inputs) * weight.size / matmul_seconds)
