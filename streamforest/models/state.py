"""Conversion between models and plain state: nested dicts of arrays and JSON scalars.

Loading fills a template that was built from the model's parameters. The state therefore names no
class, and each value must have the type of the template's.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamforest.errors import InvalidStateError, LimitExceededError
from streamforest.models.numerics.arrays import aligned_zeros

MAX_SCALAR = 2**128

_ATTRIBUTES_BY_KEY: dict[Any, dict[str, str]] = {}


def stored[T](*keys: str, **renamed: str) -> Callable[[T], T]:
    """Declare the stored keys of a class, named tuple or structured dtype.

    A key is part of the stored format. It holds the attribute of the same name, unless it is given
    as `key="attribute"`. A class inherits the keys of its bases.
    """

    def declare(owner: T) -> T:
        bases = getattr(owner, "__mro__", ())
        inherited = {k: v for base in bases for k, v in _ATTRIBUTES_BY_KEY.get(base, {}).items()}
        _ATTRIBUTES_BY_KEY[owner] = inherited | {key: key for key in keys} | renamed
        return owner

    return declare


@stored()
class Serializable:
    """Its stored values are scalars (never negative), arrays, lists and `stored` classes."""

    def validate_state(self) -> None:
        """Raise `InvalidStateError` unless kernels can index the arrays safely."""

    def allocate_for_state(self, state: dict[str, Any]) -> None:
        """Before loading, give each list the length that it has in `state`."""

    @property
    def memory_bytes(self) -> int:
        return sum(map(count_bytes, _get_children(self).values()))

    def dump_state(self) -> Any:
        """Only a proxy for an object in another process overrides this."""
        return {key: dump(child) for key, child in _get_children(self).items()}


def count_bytes(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, Serializable):
        return value.memory_bytes
    return sum(map(count_bytes, value)) if isinstance(value, list | tuple) else 0


def dump(value: Any) -> Any:
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, Serializable):
        return value.dump_state()
    if isinstance(value, np.ndarray) and not value.dtype.names:
        return value.copy()
    return {key: dump(child) for key, child in _get_children(value).items()}


def load(template: Any, state: Any) -> Any:
    """Validate `state` and return it in the form of `template`, which is consumed."""
    if isinstance(template, int | float | str):
        check_equal("type", type(state).__name__, type(template).__name__)
        if not isinstance(template, str):
            check_state(0 <= state <= max(template, MAX_SCALAR), "0 to 2**128", value=state)
        return state
    if isinstance(template, np.ndarray):
        return _load_array(template, state)
    check_equal("type", type(state).__name__, "dict")
    if isinstance(template, Serializable):
        template.allocate_for_state(state)
    children = _get_children(template)
    check_equal("keys", sorted(state), sorted(children))
    for key, child in children.items():
        with state_path(key):
            children[key] = load(child, state[key])
    if isinstance(template, list):
        return list(children.values())
    values = {name: children[key] for key, name in _ATTRIBUTES_BY_KEY[type(template)].items()}
    if isinstance(template, tuple):
        return type(template)(**values)
    vars(template).update(values)
    template.validate_state()
    return template


def _get_children(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(index): child for index, child in enumerate(value)}
    if isinstance(value, np.ndarray):
        return {key: value[field] for key, field in _ATTRIBUTES_BY_KEY[value.dtype].items()}
    return {key: getattr(value, name) for key, name in _ATTRIBUTES_BY_KEY[type(value)].items()}


def _load_array(template: NDArray[Any], state: Any) -> NDArray[Any]:
    """A structured array is stored as one plain array for each field."""
    sources = state if template.dtype.names else {"array": state}
    for key, source in sources.items():
        check_state(isinstance(source, np.ndarray), f"{key} of type ndarray", type=type(source))
    array = aligned_zeros(next(iter(sources.values())).shape, template.dtype)
    check_equal("ndim", array.ndim, template.ndim)
    for key, target in (_get_children(array) if template.dtype.names else {"array": array}).items():
        check_equal(f"dtype of {key}", sources[key].dtype, target.dtype)
        check_shape(key, sources[key], target.shape)
        target[...] = sources[key]
    return array


@contextmanager
def state_path(key: str) -> Iterator[None]:
    """Prefix `key` to the path of an `InvalidStateError` raised in the block.

    A malformed value can also raise a built-in error, whose message may contain users' data.
    """
    try:
        yield
    except InvalidStateError as error:
        raise InvalidStateError(error.problem, (key, *error.path)) from error.__cause__
    except LimitExceededError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InvalidStateError(f"malformed value ({type(error).__name__})", (key,)) from error


def check_state(condition: object, expected: str, **values: object) -> None:
    """`values` are sizes and indices for the message, never users' data."""
    if not condition:
        actual = ", ".join(f"{name}={value}" for name, value in values.items())
        raise InvalidStateError(f"expected {expected}" + (f", got {actual}" if values else ""))


def check_equal(name: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise InvalidStateError(f"expected {name} {expected}, got {actual}")


def check_shape(name: str, array: NDArray[Any], expected: tuple[int, ...]) -> None:
    check_equal(f"shape of {name}", array.shape, expected)


def check_range(name: str, values: NDArray[Any] | int, stop: Any, start: Any = 0) -> None:
    """Require `start <= values < stop`. The bounds may be arrays."""
    is_valid = np.asarray((values >= start) & (values < stop))
    if not is_valid.all():
        value, low, high = (a[~is_valid][0] for a in np.broadcast_arrays(values, start, stop))
        raise InvalidStateError(f"expected {name} in [{low}, {high}), got {value}")


def check_finite(name: str, values: NDArray[Any]) -> None:
    if count := np.count_nonzero(~np.isfinite(values)):
        raise InvalidStateError(f"expected finite {name}, got {count} NaN or infinite values")


def check_absent(description: str, is_invalid: NDArray[np.bool_]) -> None:
    if count := np.count_nonzero(is_invalid):
        raise InvalidStateError(f"expected no {description}, got {count}")
