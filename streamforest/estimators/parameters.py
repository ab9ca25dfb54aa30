"""Estimator constructors and docstrings, generated from each kind's `Params` class."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any

from streamforest.models import KINDS

COMMON_PARAMETERS = {
    "columns": 'Column types, such as {"zip": "category"}. Other columns are inferred.',
    "random_state": "A seed, or a RandomState from which to draw one.",
    "n_jobs": "The number of threads, by default one per core. It does not affect results.",
}


def build_constructor(kind: str) -> Callable[..., None]:
    """Return an `__init__` with the explicit signature that scikit-learn inspects.

    Every default is None, so that a default is distinguishable from an explicit argument with the
    same value, which must override a preset.
    """
    names = [*KINDS[kind].model_fields, *COMMON_PARAMETERS]

    def __init__(self: object, **params: Any) -> None:
        if unknown := params.keys() - names:
            raise TypeError(
                f"{type(self).__name__} has no parameter {min(unknown)!r}."
                f" Valid parameters: {', '.join(names)}."
            )
        for name in names:
            setattr(self, name, params.get(name))

    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names]
    )
    return __init__


def add_parameters_section(docstring: str, kind: str, defaults: dict[str, Any]) -> str:
    """Insert a numpydoc Parameters section before the Examples section."""
    descriptions = {
        name: f"{field.description or ''} Default: {defaults.get(name, field.get_default())!r}."
        for name, field in KINDS[kind].model_fields.items()
    }
    section = "\n".join(
        f"{name} : optional\n{textwrap.indent(textwrap.fill(text.strip(), 90), '    ')}"
        for name, text in (descriptions | COMMON_PARAMETERS).items()
    )
    summary, heading, examples = inspect.cleandoc(docstring).partition("\n\nExamples\n")
    return f"{summary}\n\nParameters\n----------\n{section}{heading}{examples}"
