"""The contenders, and the measurement of one run. A name not in PEERS is a streamforest kind."""

import platform
import subprocess
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path

from river.ensemble import SRPClassifier
from river.forest import AMFClassifier, ARFClassifier

from benchmarks.harness import evaluate_source
from benchmarks.measurement import ResourceUsage
from benchmarks.peers.block_learner import LearnerFactory, run_learner
from benchmarks.peers.moa import MoaLearner, run_moa
from benchmarks.peers.refitted import RefittedExtraTrees, RefittedLightGBM, RefittedTfidf
from benchmarks.peers.river_learners import RiverLearner, create_arf_regressor
from benchmarks.peers.runs import WARM_UP_ROWS, BenchmarkRun, RunRecord
from benchmarks.peers.scoring import score_values, score_votes
from benchmarks.peers.streams import Task, get_column_roles, read_stream, read_task
from benchmarks.peers.vowpal_wabbit import VowpalWabbitLearner
from streamforest.cli.options import parse_params
from streamforest.streaming.stream import StreamingModel, warm_up

type MeasuredRun = tuple[RunRecord, ResourceUsage, dict[str, str]]  # stats, usage, versions

_RIVER_AMF = partial(RiverLearner, partial(AMFClassifier, n_estimators=10))
# Distance-based learners run on raw and on scaled features: neither is always better.
PEERS: dict[str, dict[Task, LearnerFactory | MoaLearner]] = {
    "vowpal-wabbit": {"classification": VowpalWabbitLearner, "regression": VowpalWabbitLearner},
    "lightgbm": {"classification": RefittedLightGBM, "regression": RefittedLightGBM},
    "tfidf": {"classification": RefittedTfidf},
    "river-arf": {
        "classification": partial(RiverLearner, partial(ARFClassifier, n_models=10)),
        "regression": partial(RiverLearner, partial(create_arf_regressor, n_models=10)),
    },
    "river-srp": {"classification": partial(RiverLearner, partial(SRPClassifier, n_models=10))},
    "river-amf": {"classification": _RIVER_AMF},
    "river-amf-scaled": {"classification": partial(_RIVER_AMF, scaled=True)},
    "extra-trees": {"classification": RefittedExtraTrees},
    "moa-arf": {"classification": MoaLearner("meta.AdaptiveRandomForest -s 100 -j {threads}")},
    "moa-srp": {"classification": MoaLearner("meta.StreamingRandomPatches -s 100")},
    "moa-samknn": {"classification": MoaLearner("lazy.SAMkNN")},
    "moa-samknn-scaled": {"classification": MoaLearner("lazy.SAMkNN", scaled=True)},
    "moa-sgbt": {
        # Its votes omit the learning rate, 0.0125, so nearly all of them are 0 or 1.
        "classification": MoaLearner("meta.StreamingGradientBoostedTrees", vote_exponent=0.0125),
        "regression": MoaLearner("meta.StreamingGradientBoostedRegression"),
    },
}
GROUPS = {
    "ours": ["auto", "pdsrf", "mdf", "mondrian"],
    "peers": [*(name for name in PEERS if name.startswith("river-")), "extra-trees"],
    "tabular": ["vowpal-wabbit", "lightgbm", "tfidf"],
    "moa": [name for name in PEERS if name.startswith("moa-")],
}
RECORDED_METRICS: dict[Task, list[str]] = {
    "classification": ["accuracy", "baselines", "kappa", "log_loss", "calibration_error"],
    "regression": ["mae", "rmse", "r2", "interval_coverage"],
}


def prepare_contenders(names: list[str]) -> None:
    """Validate `names` and compile now: memory freed after compiling would hide a run's growth."""
    for name in set(names) - set(PEERS):
        _create_model(name)
        warm_up()


def supports_stream(contender: str, path: Path) -> bool:
    if contender == "tfidf" and not get_column_roles(path).text:
        return False
    return contender not in PEERS or read_task(path) in PEERS[contender]


def measure_run(run: BenchmarkRun, path: Path, moa_jar: Path | None = None) -> RunRecord:
    """The memory growth is meaningful only in a fresh process."""
    if run.contender in PEERS:
        stats, usage, versions = _measure_peer(run, path, moa_jar)
    else:
        stats, usage, versions = _measure_streamforest(run, path)
    task = read_task(path)
    result = {"rows": stats["rows_seen"], **{name: stats[name] for name in RECORDED_METRICS[task]}}
    if task == "classification":
        result["curve"] = [
            [point["row"], round(point["accuracy"], 4)] for point in stats["history"]
        ]
    versions |= {"python": platform.python_version()}
    return result | {"cost": asdict(usage), "versions": versions}


def _measure_streamforest(run: BenchmarkRun, path: Path) -> MeasuredRun:
    """As in `streamforest evaluate`, reading, encoding and scoring are all timed."""
    task = read_task(path)

    def run_evaluation(limit: int | None) -> tuple[RunRecord, ResourceUsage]:
        usage = ResourceUsage()
        with usage.track_memory(), usage.track_time():
            model = _create_model(run.contender, run.seed, run.threads, task)
            evaluate_source(model, str(path), run.block, limit, run.delay)
        return model.stats(), usage

    warm_up()
    run_evaluation(WARM_UP_ROWS)
    return *run_evaluation(run.limit), {"streamforest": _get_commit(), "numba": version("numba")}


def _create_model(
    contender: str, seed: int = 0, threads: int = 1, task: Task = "classification"
) -> StreamingModel:
    kind, *params = contender.split(":")
    return StreamingModel(kind, parse_params(params), seed=seed, n_jobs=threads, task=task)


def _get_commit() -> str:
    command = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or "unknown"


def _measure_peer(run: BenchmarkRun, path: Path, jar: Path | None) -> MeasuredRun:
    stream = read_stream(path, run.limit)
    learner = PEERS[run.contender][stream.task]
    if isinstance(learner, MoaLearner):
        predictions, usage, versions = run_moa(learner, stream, run, jar)
    else:
        predictions, usage, versions = run_learner(learner, stream, run)
    score = score_values if stream.task == "regression" else score_votes
    return score(predictions, stream.targets, run), usage, versions
