"""Descriptions of kinds, actions and metrics, for the report and the server's page."""

from spamsift.labels import Action, Kind

KIND_DESCRIPTIONS: dict[str, str] = {
    Kind.PERSONAL: "a personal message, from one person to another",
    Kind.CODE: "a one-time code for signing in or paying",
    Kind.NOTICE: "a notice from a service, such as a bank alert, a delivery or an appointment",
    Kind.ADVERT: "an advert or appeal, sent in bulk",
    Kind.SCAM: "a scam, which tries to obtain money, passwords or personal details",
}
ACTION_DESCRIPTIONS: dict[str, str] = {
    Action.ALLOW: "The model is confident that it is not spam, so it can be delivered.",
    Action.REVIEW: "A person should check it: the model's confidence is low, or the message is "
    "unlike its training data, for example in an unsupported language.",
    Action.BLOCK: "The model is confident that it is spam, so it can be blocked.",
}
METRIC_DESCRIPTIONS = {
    "Loss": "Low when predictions are confident and correct; high when confident and incorrect.",
    "Accuracy": "The fraction of messages labeled correctly. It is misleading when spam is rare.",
    "Precision": "The fraction of the messages classified as spam that are spam.",
    "Recall": "The fraction of spam that is classified as spam.",
    "F1": "The harmonic mean of precision and recall. 1 is perfect.",
    "MCC": "The correlation between predictions and labels. 1 is perfect; 0 is random.",
    "False alarms": "The false-positive rate: the fraction of ham that is classified as spam.",
}
