"""Model files that also hold the caller's label values, which the service does not read."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
from pydantic import TypeAdapter

from streamforest.data.labels import parse_label
from streamforest.estimators.label_map import LabelClass, LabelMap
from streamforest.storage.model_file import decode_state, save_state
from streamforest.streaming.stream import StreamingModel
from streamforest.utils.serialization import State, report_as_damage

# A subclass precedes its base class. A value of any other type is loaded as its class's name.
_VALUE_TYPES: dict[str, type] = {
    cls.__name__: cls
    for cls in (str, bool, int, float, datetime, date, time, timedelta, Decimal, UUID)
}


def save_estimator(stream: StreamingModel, label_map: LabelMap, path: str | Path) -> None:
    classes = [
        {"name": entry.name, "is_declared": entry.is_declared, **value}
        for entry in label_map.classes.values()
        if entry.is_exact and (value := _dump_value(entry.value))
    ]
    dtype = np.dtype(object) if label_map.dtype is None else label_map.dtype
    labels = {"dtype": dtype.char if dtype.kind == "T" else dtype.str, "classes": classes}
    save_state(stream.to_state() | {"label_values": labels if classes else None}, Path(path))


def load_estimator(path: str | Path, n_jobs: int | None) -> tuple[StreamingModel, LabelMap]:
    state = decode_state(Path(path).read_bytes())
    stream, label_map = StreamingModel.from_state(state, n_jobs), LabelMap()
    if labels := state.get("label_values"):
        with report_as_damage():
            classes = [
                LabelClass(parse_label(c["name"]), _load_value(c), True, bool(c["is_declared"]))
                for c in labels["classes"]
            ]
            label_map = LabelMap(classes, np.dtype(labels["dtype"]))
            label_map.sort_classes([])  # Fails if the values do not have that dtype.
    return stream, label_map


def _dump_value(value: Any) -> State | None:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"type": value.dtype.str, "value": str(value.astype(np.int64))}
    value = value.item() if isinstance(value, np.generic) else value
    for name, cls in _VALUE_TYPES.items():
        if isinstance(value, cls):
            return {"type": name, "value": _get_adapter(name).dump_json(value).decode()}
    return None


def _load_value(stored: State) -> Any:
    if stored["type"] in _VALUE_TYPES:
        return _get_adapter(stored["type"]).validate_json(stored["value"])
    return np.int64(stored["value"]).view(stored["type"])


@cache
def _get_adapter(type_name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_VALUE_TYPES[type_name])
