"""What a user's type checker sees. `mypy` checks this file, and nothing runs it."""

from typing import assert_type

import numpy as np
import polars as pl

from streamforest import AsyncClient, Client
from streamforest.schemas import BatchPredictionResponse, LearnResponse


def check_client(client: Client) -> None:
    assert_type(client.learn([{"a": 1}], ["yes"]), LearnResponse)
    assert_type(client.partial_fit(np.eye(2), np.arange(2), columns=["a", "b"]), LearnResponse)
    assert_type(client.export(), bytes)
    client.learn([{"a": 1}])  # type: ignore[call-arg]
    client.predict({"a": 1})  # type: ignore[arg-type]


async def check_async_client(client: AsyncClient) -> None:
    assert_type(await client.predict(pl.DataFrame(), ids="id"), BatchPredictionResponse)
    client.delete()  # type: ignore[unused-coroutine]
