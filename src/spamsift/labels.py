"""Labels, message kinds, actions, and the mapping from a model's output classes to labels."""

from enum import StrEnum

import numpy as np

from spamsift.arrays import BoolArray


class Label(StrEnum):
    HAM = "ham"
    SPAM = "spam"


class Kind(StrEnum):
    PERSONAL = "personal"
    CODE = "code"
    NOTICE = "notice"
    ADVERT = "advert"
    SCAM = "scam"


class Action(StrEnum):
    ALLOW = "allow"
    REVIEW = "review"
    BLOCK = "block"


KIND_LABELS = {
    Kind.PERSONAL: Label.HAM,
    Kind.CODE: Label.HAM,
    Kind.NOTICE: Label.HAM,
    Kind.ADVERT: Label.SPAM,
    Kind.SCAM: Label.SPAM,
}


class ClassMap(tuple[tuple[str, str], ...]):
    """The (name, label) pair of each output class, in logit order."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self)

    @property
    def spam_mask(self) -> BoolArray:
        return np.array([label == Label.SPAM for _, label in self])


BINARY_CLASSES = ClassMap((label.value, label.value) for label in Label)
KIND_CLASSES = ClassMap((kind.value, label.value) for kind, label in KIND_LABELS.items())
