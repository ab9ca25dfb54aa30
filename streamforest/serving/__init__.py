"""The model service, in one process or on Ray. It knows nothing about HTTP."""

from importlib.util import find_spec

from streamforest.errors import InvalidInputError
from streamforest.serving.local_service import LocalModelService
from streamforest.serving.service import ModelService
from streamforest.settings import Settings


def create_service(settings: Settings) -> ModelService:
    """Open the storage and, with `settings.ray`, join the cluster. `start` loads the models."""
    if not settings.ray:
        return LocalModelService(settings)
    if not all(map(find_spec, ("ray", "psycopg", "obstore"))):
        raise InvalidInputError("--ray needs streamforest's `ray` extra: pip install '.[ray]'")
    from streamforest.serving.cluster.runtime import configure_environment

    configure_environment(settings.ray)  # Ray reads its variables when it is imported.
    from streamforest.serving.cluster.ray_service import RayModelService

    return RayModelService(settings)
