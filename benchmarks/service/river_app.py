"""The reference for single-row predictions: river's adaptive random forest behind a plain route."""

import os
import socket

import uvicorn
from fastapi import FastAPI, Request
from river.forest import ARFClassifier

from benchmarks.service.load import TARGET, load_covertype

app = FastAPI()
forest = ARFClassifier(10, seed=0)


@app.get("/predict")
async def predict(request: Request):
    row = {name: float(value) for name, value in request.query_params.items()}
    probabilities = forest.predict_proba_one(row)
    return {"label": max(probabilities, key=probabilities.get), "probabilities": probabilities}


@app.get("/ready")
async def check_ready():
    return {}


if __name__ == "__main__":
    for record in load_covertype()[: int(os.environ["STREAMFOREST_PEER_ROWS"])].iter_rows(
        named=True
    ):
        label = record.pop(TARGET)
        forest.learn_one(record, label)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, access_log=False)).run([listener])
