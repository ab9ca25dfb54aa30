"""MOA's learners, run and timed inside the JVM by Prequential.java."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measurement import ResourceUsage
from benchmarks.peers.features import encode_dense
from benchmarks.peers.runs import WARM_UP_ROWS, BenchmarkRun, PeerOutput
from benchmarks.peers.streams import Stream


class MoaLearner(NamedTuple):
    options: str
    scaled: bool = False
    vote_exponent: float = 1  # multiplies the log-odds


def run_moa(learner: MoaLearner, stream: Stream, run: BenchmarkRun, jar: Path | None) -> PeerOutput:
    features = encode_dense(stream, learner.scaled)
    with tempfile.TemporaryDirectory() as temporary_dir:
        rows_path, votes_path = Path(temporary_dir, "rows"), Path(temporary_dir, "votes")
        np.column_stack([features, stream.targets]).astype(">f8").tofile(rows_path)
        properties = {
            "learner": learner.options.format(threads=run.threads),
            "rows": rows_path,
            "votes": votes_path,
            "features": features.shape[1],
            "outputs": stream.n_outputs,
            "block": run.block,
            "delay": run.delay,
            "seed": run.seed,
            "warmUp": WARM_UP_ROWS,
        }
        command = ["java", "-XX:+UseParallelGC", "-XX:MaxRAMPercentage=60", "-cp", str(jar)]
        command += [f"-D{name}={value}" for name, value in properties.items()]
        command.append(str(Path(__file__).with_name("Prequential.java")))
        stdout = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        votes = np.fromfile(votes_path, ">f8").reshape(-1, stream.n_outputs)
    measured = json.loads(stdout.splitlines()[-1])
    votes = np.nan_to_num(votes) ** learner.vote_exponent
    return PeerOutput(votes, ResourceUsage(**measured["cost"]), measured["versions"])
