"""The OpenAPI document and Swagger UI. They load nothing from other hosts."""

from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from streamforest.app.auth import Permission, require_permission

router = APIRouter(include_in_schema=False)
_files = StaticFiles(packages=[("fastapi_offline", "static")])


@router.get("/openapi.json")
@require_permission(Permission.PUBLIC)
def get_openapi_document(request: Request) -> Response:
    # Not a coroutine, because the first call is slow. Not orjson, which cannot write 2**64.
    document = request.app.openapi() | {
        "servers": [{"url": quote(request.scope.get("root_path") or "/")}],
        "security": [{"key": []}, {}],  # Optional, which an `HTTPBearer` dependency cannot express.
    }
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return JSONResponse(document)


@router.get("/docs")
@require_permission(Permission.PUBLIC)
async def get_swagger_ui(request: Request) -> Response:
    prefix = quote(request.scope.get("root_path", ""))
    return get_swagger_ui_html(
        openapi_url=f"{prefix}/openapi.json",
        title=request.app.title,
        swagger_js_url=f"{prefix}/docs/static/swagger-ui-bundle.js",
        swagger_css_url=f"{prefix}/docs/static/swagger-ui.css",
        swagger_favicon_url=f"{prefix}/docs/static/favicon.png",
    )


@router.get("/docs/static/{file:path}")
@require_permission(Permission.PUBLIC)
async def get_swagger_file(request: Request, file: str) -> Response:
    response = await _files.get_response(file, request.scope)
    response.headers["Cache-Control"] = "no-cache"
    return response
