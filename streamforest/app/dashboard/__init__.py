"""The dashboard at `/`. Its files hold no data, so they are public: the page asks for a key."""

import base64
import hashlib
import mimetypes
from functools import cache
from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.staticfiles import StaticFiles

from streamforest.app.auth import Permission, require_permission

STATIC_DIRECTORY = Path(__file__).parent / "static"

for suffix in (".js", ".mjs"):  # The Windows registry often maps these to text/plain.
    mimetypes.add_type("text/javascript", suffix)

router = APIRouter(include_in_schema=False)
_files = StaticFiles(directory=STATIC_DIRECTORY)


@router.get("/")
@router.get("/dashboard/{file:path}")
@require_permission(Permission.PUBLIC)
async def get_dashboard_file(request: Request) -> Response:
    file = request.path_params.get("file", "index.html")
    response = await _files.get_response(file, request.scope)
    response.headers["Cache-Control"] = "no-cache"  # An upgrade must not mix old and new modules.
    response.headers["Content-Security-Policy"] = _build_security_policy()
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response


@cache
def _build_security_policy() -> str:
    """Allow only same-origin files. Trusted Types forbid converting a string to markup."""
    page = (STATIC_DIRECTORY / "index.html").read_text("utf-8")
    import_map = page.partition('<script type="importmap">')[2].partition("</script>")[0]
    digest = base64.b64encode(hashlib.sha256(import_map.encode()).digest()).decode()
    return (
        f"default-src 'none'; script-src 'self' 'sha256-{digest}'; style-src 'self'; "
        "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )
