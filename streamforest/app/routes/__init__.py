"""One router for each resource."""

from fastapi import Depends, FastAPI

from streamforest.app import dashboard
from streamforest.app.dependencies import reject_undeclared_query
from streamforest.app.openapi import declare_model_name
from streamforest.app.routes import (
    challengers,
    docs,
    health,
    learn,
    models,
    predict,
    sources,
    statistics,
    v2,
)

# Their routes serve the default model at the root, and any model under /models/{name}.
MODEL_ROUTERS = (predict.router, learn.router, statistics.router, sources.router)


def include_routers(app: FastAPI) -> None:
    """Routes are matched in order, so the most frequent requests come first."""
    query_check = Depends(reject_undeclared_query)
    for router in MODEL_ROUTERS:
        app.include_router(router, tags=["Default model"], dependencies=[query_check])
        app.include_router(
            router,
            prefix="/models/{name}",
            tags=["Named model"],
            dependencies=[query_check, Depends(declare_model_name)],
        )
    for router in (v2.infer_router, v2.router, models.router, challengers.router, health.router):
        app.include_router(router, dependencies=[query_check])
    for router in (dashboard.router, docs.router):  # A link to a page may carry any query.
        app.include_router(router)
