"""Serve the digits model over HTTP, with batching, swaps and metrics.

    pip install fastapi uvicorn prometheus_client
    uvicorn --app-dir examples serve:app

or, with four processes that share one copy of the weights:

    pip install gunicorn uvicorn-worker
    gunicorn --chdir examples --preload -w 4 -k uvicorn_worker.UvicornWorker serve:app

MODEL names the model's file. To deploy a new one, rename it onto that path.
"""

import asyncio
import logging
import os
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import prometheus_client
from fastapi import Body, FastAPI, Request, Response
from fastapi.responses import JSONResponse

import ortkit

DIGITS = Path(__file__).parent / "digits"
MODEL = Path(os.environ.get("MODEL", DIGITS / "digits.onnx"))
TIMEOUT_SECONDS = 10
LOOK_EVERY_SECONDS = 0.5
STATUSES = {ortkit.InputError: 422, ortkit.QueueFullError: 503, ortkit.RunTimeout: 504}

logging.basicConfig(level=logging.INFO, format="[%(process)d] %(levelname)s %(message)s")


def stamp() -> tuple[int, ...] | None:
    """Changes whenever the model's file does."""
    try:
        status = MODEL.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


# With --preload this runs once, before the fork. threads=1 lets the workers share the weights.
first_stamp = stamp()
counters = ortkit.Counters("digits")
service = ortkit.Service(ortkit.Session(MODEL, threads=1), counters=counters)
batcher = service.batcher(max_batch=64, max_queue=1024)
prometheus_client.REGISTRY.register(counters)


def try_out(session: ortkit.Session) -> None:
    """Warms a new model up, and keeps a bad one from serving."""
    scores = session.run({"pixels": np.load(DIGITS / "samples.npy")})["probabilities"]
    if (accuracy := np.mean(scores.argmax(axis=1) == np.load(DIGITS / "labels.npy"))) < 0.9:
        raise ValueError(f"it reads only {accuracy:.0%} of the samples correctly")


async def follow_the_file() -> None:
    """Each worker watches for itself. A request to swap would reach only one of them."""
    tried = first_stamp
    while True:
        if (found := stamp()) != tried:
            tried = found
            try:
                await asyncio.to_thread(service.swap, MODEL, warm_up=try_out)
                logging.info("Swapped in the new model.")
            except Exception as error:
                logging.error("Kept the old model: %s", error)
        await asyncio.sleep(LOOK_EVERY_SECONDS)


@asynccontextmanager
async def lifespan(app: FastAPI):
    following = asyncio.create_task(follow_the_file())
    with service:
        async with batcher:
            yield
            following.cancel()


async def refuse(request: Request, error: Exception) -> Response:
    status = next(code for kind, code in STATUSES.items() if isinstance(error, kind))
    return JSONResponse({"detail": str(error)}, status)


app = FastAPI(lifespan=lifespan, exception_handlers=dict.fromkeys(STATUSES, refuse))


def as_json(outputs: dict[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in outputs.items()}


@app.post("/predict")
async def predict(row: Annotated[dict[str, Any], Body()]) -> dict[str, Any]:
    """One picture, as {"pixels": [64 numbers]}. It runs together with other clients' pictures."""
    return as_json(await batcher.run(row, timeout=TIMEOUT_SECONDS))


@app.post("/predict-many")
async def predict_many(feed: Annotated[dict[str, Any], Body()]) -> dict[str, Any]:
    """A client's own batch, as {"pixels": [[64 numbers], ...]}."""
    return as_json(await service.run_async(feed, timeout=TIMEOUT_SECONDS))


@app.get("/metrics")
async def metrics() -> Response:
    text = prometheus_client.generate_latest()
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)
