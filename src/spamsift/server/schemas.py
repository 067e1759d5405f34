"""Request and response bodies. The response models only generate the OpenAPI schema."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StrictInt

from spamsift.labels import Action, Kind, Label

MAX_TEXTS_PER_REQUEST = 1024
MAX_ID_LENGTH = 256

MessageId = Annotated[str, Field(max_length=MAX_ID_LENGTH)] | StrictInt | None


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ClassifyRequest(RequestBody):
    texts: list[str] = Field(max_length=MAX_TEXTS_PER_REQUEST)
    senders: list[str | None] | None = Field(None, max_length=MAX_TEXTS_PER_REQUEST)
    ids: list[MessageId] | None = Field(None, max_length=MAX_TEXTS_PER_REQUEST)


class ExplainRequest(RequestBody):
    text: str
    sender: str | None = None


class FeedbackRequest(RequestBody):
    text: str
    label: Label


class Verdict(BaseModel):
    label: Label
    spam_probability: float
    kind: Kind | None
    action: Action
    rule: str | None
    domains: list[str]


class Prediction(Verdict):
    id: MessageId = None


class ClassifyResponse(BaseModel):
    model: str
    predictions: list[Prediction]


class TextResponse(Prediction):
    model: str


class WordAttribution(BaseModel):
    text: str
    start: int
    end: int
    weight: float
    notable: bool


class ExplainResponse(Verdict):
    model: str
    explanation: list[WordAttribution]


class HealthResponse(BaseModel):
    status: str
    model: str


class FeedbackResponse(BaseModel):
    status: str


class ErrorResponse(BaseModel):
    detail: str
