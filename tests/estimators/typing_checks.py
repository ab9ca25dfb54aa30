"""Assertions about the estimators' static types. `mypy` checks this file; nothing runs it."""

from typing import assert_type

import numpy as np
from numpy.typing import NDArray

from streamforest import PDSRFClassifier, RandomForestClassifier, StackingClassifier

model = PDSRFClassifier(window=200, weighting="awe", columns={"zip": "category"})
assert_type(model.fit([[0]], [0]), PDSRFClassifier)
assert_type(model.predict_proba([[0]]), NDArray[np.float64])
assert_type(PDSRFClassifier.load("model"), PDSRFClassifier)
assert_type(RandomForestClassifier().oob_score_, float)
StackingClassifier(members=[model, "mondrian", {"kind": "pdsrf", "copies": 2}])

# In strict mode, mypy reports an ignore comment whose error does not occur.
PDSRFClassifier(trees=3)  # type: ignore[call-arg]
PDSRFClassifier(window="200")  # type: ignore[arg-type]
PDSRFClassifier(weighting="unknown")  # type: ignore[arg-type]
