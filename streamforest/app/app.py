"""The application factory."""

from fastapi import Depends, FastAPI
from fastapi.middleware import Middleware
from fastapi.middleware.cors import CORSMiddleware

from streamforest.app.auth import Authenticator, authorize_request
from streamforest.app.exception_handlers import EXCEPTION_HANDLERS, UnhandledErrorMiddleware
from streamforest.app.lifespan import LazyStartupMiddleware, run_service
from streamforest.app.middleware import MetricsMiddleware, RootPathMiddleware
from streamforest.app.request_context import REQUEST_ID_HEADER, RequestContextMiddleware
from streamforest.app.routes import include_routers
from streamforest.schemas import ErrorResponse
from streamforest.settings import Settings, split_list

_ERROR_RESPONSE = {"model": ErrorResponse, "description": "Error"}
_EXPOSED_HEADERS = ["Content-Disposition", "Idempotent-Replayed", "Retry-After", REQUEST_ID_HEADER]


def create_app(settings: Settings | None = None) -> FastAPI:
    """Create the service as a FastAPI application.

    `settings` defaults to the STREAMFOREST_* environment variables. `host` and `port` are not
    used, and without an API key only loopback clients are served.

    The lifespan loads the models and snapshots them on shutdown. A mounted application receives
    no lifespan events, so it loads on its first request, unless its parent runs the lifespan:

        ml = create_app(Settings(data_dir="models"))
        app = FastAPI(lifespan=ml.router.lifespan_context)
        app.mount("/ml", ml)
    """
    settings = settings or Settings()
    app: FastAPI = FastAPI(
        title="streamforest",
        description="Online classification of tabular data streams, with drift adaptation.",
        version="1",
        lifespan=lambda _: run_service(app),  # The argument may be a parent application.
        middleware=_build_middleware(settings),
        dependencies=[Depends(authorize_request)],
        exception_handlers=EXCEPTION_HANDLERS,
        responses={"4XX": _ERROR_RESPONSE, "5XX": _ERROR_RESPONSE},
        redirect_slashes=False,
        openapi_url=None,  # routes/docs.py serves it, with a Swagger UI that needs no CDN.
        # Spans would record query strings, which hold feature values.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.settings = settings
    app.state.authenticator = Authenticator(settings)
    app.state.resources = None
    include_routers(app)
    return app


def _build_middleware(settings: Settings) -> list[Middleware]:
    """Return the middleware, outermost first."""
    middleware = []
    if settings.root_path:
        middleware.append(Middleware(RootPathMiddleware, root_path=settings.root_path))
    middleware.append(Middleware(RequestContextMiddleware))
    if settings.cors_origin:
        middleware.append(
            Middleware(
                CORSMiddleware,
                allow_origins=split_list(settings.cors_origin),
                allow_methods=["*"],
                allow_headers=["*"],
                allow_private_network=True,
                expose_headers=_EXPOSED_HEADERS,
            )
        )
    return [
        *middleware,
        Middleware(LazyStartupMiddleware),
        Middleware(MetricsMiddleware),
        Middleware(UnhandledErrorMiddleware),
    ]
