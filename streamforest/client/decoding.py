"""Parsers of the responses that a client does not return as they are."""

import json

from streamforest import schemas
from streamforest.client.transport import parse_object


def parse_sources(content: bytes) -> list[schemas.Source]:
    return list(parse_object(content)["sources"])


def parse_single_prediction(content: bytes) -> schemas.PredictionResponse:
    batch: schemas.BatchPredictionResponse = parse_object(content)
    prediction = schemas.PredictionResponse(
        revision=batch["revision"],
        unknown_columns=batch["unknown_columns"],
        warnings=batch["warnings"],
    )
    if "values" in batch:
        [prediction["value"]], [prediction["interval"]] = batch["values"], batch["intervals"]
        prediction["level"] = batch["level"]
    else:
        keys = [
            label if isinstance(label, str) else json.dumps(label) for label in batch["classes"]
        ]
        prediction["label"] = batch["labels"][0]
        prediction["probabilities"] = dict(zip(keys, batch["probabilities"][0], strict=True))
    if "explanations" in batch:
        [prediction["explanation"]] = batch["explanations"]
    return prediction
