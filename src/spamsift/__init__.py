"""A small GPT that classifies SMS messages as spam or ham."""

import os

# Both libraries read these variables once, on import. By default, ONNX Runtime stores a device ID
# and sends telemetry to Microsoft, and the Hugging Face Hub client reports the calling software.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

from spamsift.errors import SpamsiftError
from spamsift.inference.classifier import Classifier
from spamsift.inference.decision import Prediction, Verdict

__all__ = ["Classifier", "Prediction", "SpamsiftError", "Verdict"]
