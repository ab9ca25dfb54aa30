"""Per-sample learning in river's loop, compared with ARF: python -m benchmarks.one_row"""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

import polars as pl
import typer
from river import base, evaluate, forest, metrics

from benchmarks.measurement import ResourceUsage
from benchmarks.peers.streams import locate_stream
from streamforest import RiverClassifier
from streamforest.streaming.stream import warm_up

WARM_UP_ROWS = 500

type Samples = list[tuple[dict[str, Any], Any]]


class Score(NamedTuple):
    accuracy: float
    usage: ResourceUsage


def read_samples(path: Path, limit: int) -> Samples:
    records = pl.read_parquet(path, n_rows=limit).to_dicts()
    return [(record, record.popitem()[1]) for record in records]


def score_with_arf(kind: str, samples: Samples, delay: int | None = None) -> tuple[Score, Score]:
    """Return the scores of `kind` and of ARF."""
    nominal = [key for key, value in samples[0][0].items() if isinstance(value, str)]
    peer = forest.ARFClassifier(10, nominal_attributes=nominal or None, seed=0)
    model = RiverClassifier(kind, seed=0, n_jobs=1)
    return _score_model(model, samples, delay), _score_model(peer, samples, delay)


def _score_model(model: base.Classifier, samples: Samples, delay: int | None) -> Score:
    evaluate.progressive_val_score(samples[:WARM_UP_ROWS], model.clone(), metrics.Accuracy())
    usage = ResourceUsage()
    with usage.track_time():
        accuracy = evaluate.progressive_val_score(samples, model, metrics.Accuracy(), delay=delay)
    return Score(accuracy.get(), usage)


def main(
    streams: Annotated[str, typer.Option(help="Comma-separated names.")] = "covertype",
    data: Annotated[Path | None, typer.Option(help="A directory with NAME.parquet.")] = None,
    kind: str = "pdsrf",
    limit: int = 50_000,
    delay: Annotated[int | None, typer.Option(help="The label delay, in rows.")] = None,
) -> None:
    warm_up()
    print(f"| stream | rows | `{kind}` | ARF (10) | `{kind}`, rows/s | ARF, rows/s | ratio |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for name in streams.split(","):
        samples = read_samples(locate_stream(name, data, Path()), limit)
        score, peer_score = score_with_arf(kind, samples, delay)
        rate, peer_rate = (len(samples) / usage.seconds for _, usage in (score, peer_score))
        print(
            f"| {name} | {len(samples):,} | {score.accuracy:.1%} | {peer_score.accuracy:.1%} "
            f"| {rate:,.0f} | {peer_rate:,.0f} | {rate / peer_rate:.2f} |"
        )


if __name__ == "__main__":
    typer.run(main)
