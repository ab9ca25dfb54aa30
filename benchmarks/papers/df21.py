"""Runs in DF21's own interpreter: fits and predicts on an .npz file, and prints the metrics."""

import json
import sys
import time

import numpy as np
from deepforest import CascadeForestClassifier

path, seed, n_threads = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
train, labels, test, test_labels = np.load(path).values()
model = CascadeForestClassifier(random_state=seed, n_jobs=n_threads, verbose=0)
wall_start, cpu_start = time.perf_counter(), time.process_time()
model.fit(train, labels)
accuracy = 100 * float(np.mean(model.predict(test) == test_labels))
seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
print(json.dumps({"accuracy": accuracy, "seconds": seconds, "cpu_seconds": cpu_seconds}))
