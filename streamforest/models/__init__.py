"""The learning algorithms, from numeric arrays to class probabilities or values with intervals."""

from streamforest.models.batches import BLOCK_ROWS, EncodedBatch, EncodedRows, ModelOutput
from streamforest.models.model import Model
from streamforest.models.params import Params
from streamforest.models.preprocessing.tokenizer import tokenize_columns
from streamforest.models.registry import KINDS
from streamforest.models.regression.conformal import DEFAULT_INTERVAL_LEVEL
from streamforest.models.task import TASKS, Task
from streamforest.models.warmup import warm_up

__all__ = [
    "BLOCK_ROWS",
    "DEFAULT_INTERVAL_LEVEL",
    "KINDS",
    "TASKS",
    "EncodedBatch",
    "EncodedRows",
    "Model",
    "ModelOutput",
    "Params",
    "Task",
    "tokenize_columns",
    "warm_up",
]
