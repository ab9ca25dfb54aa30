"""`streamforest serve` and `streamforest demo`."""

import gc
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from streamforest.cli import options
from streamforest.cli.output import console
from streamforest.errors import InvalidInputError

if TYPE_CHECKING:
    from streamforest.settings import Settings

LOOPBACK = "127.0.0.1"
DEMO_ROWS_PER_SECOND = 10_000  # unthrottled, the demo would finish before the dashboard is open
DATA_DIR_HELP = "The directory that stores the models."


def run_server(
    host: Annotated[
        str | None, Option(help="A non-loopback host requires an API key.", show_default=LOOPBACK)
    ] = None,
    port: Annotated[int | None, Option(show_default="8000")] = None,
    data_dir: Annotated[
        Path | None, Option(help=DATA_DIR_HELP, show_default="./streamforest-data")
    ] = None,
    root_path: Annotated[
        str | None, Option(metavar="PREFIX", help="The path prefix that a reverse proxy strips.")
    ] = None,
    cors_origin: Annotated[
        list[str] | None, Option(metavar="ORIGIN", help="An allowed CORS origin. Repeatable.")
    ] = None,
    log_format: Annotated[
        Literal["text", "json"] | None, Option(help="The format of log lines.", show_default="text")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="The Ray cluster to use; `local` starts one.")
    ] = None,
    database: Annotated[
        str | None, Option(metavar="URL", help="With --ray: the journal's PostgreSQL database.")
    ] = None,
    snapshots: Annotated[
        str | None,
        Option(metavar="PATH", help="With --database: a shared directory, or s3://bucket/prefix."),
    ] = None,
) -> None:
    """Run the service. Every setting can also be a STREAMFOREST_* environment variable."""
    settings = _load_settings(
        host=host,
        port=port,
        data_dir=data_dir,
        root_path=root_path,
        cors_origin=",".join(cors_origin) if cors_origin else None,
        log_format=log_format,
        ray=ray,
        database=database,
        snapshots=snapshots,
    )
    gc.disable()  # garbage collection during imports would take a sixth of the startup time
    from streamforest.app import server

    gc.freeze()
    gc.enable()
    server.serve(settings)


def run_demo(
    port: Annotated[int | None, Option(show_default="8000, or any free port")] = None,
    data_dir: Annotated[Path | None, Option(help=DATA_DIR_HELP, show_default="temporary")] = None,
    limit: options.Limit = None,
    rate: options.Rate = DEMO_ROWS_PER_SECOND,
) -> None:
    """Start the service, replay the CoverType data into it, and keep serving."""
    from streamforest.app import server
    from streamforest.streaming.stream import warm_up

    warm_up(["auto"])
    with tempfile.TemporaryDirectory(prefix="streamforest-demo-") as temporary_dir:
        settings = _load_settings(host=LOOPBACK, port=port, data_dir=data_dir or temporary_dir)
        # Choose the port before the replay starts, or it could train another service.
        port = _find_free_port(settings.port, allow_fallback=port is None)
        url = f"http://{LOOPBACK}:{port}"
        arguments = ["replay", "covertype", f"--url={url}", f"--rate={rate}"]
        arguments += [f"--limit={limit}"] if limit else []
        throttle_note = f"\nThrottled to {rate:,} rows per second; --rate 0 is full speed."
        console.print(
            "Learning which trees grow on patches of Colorado forest, from the CoverType data."
            "\nEach block of rows is predicted before it is learned."
            f"{throttle_note if rate else ''}"
            f"\nRunning: streamforest {' '.join(arguments)}"
            f"\n\nOpen {url}/ in a browser to watch it learn.\n"
        )
        with subprocess.Popen([sys.executable, "-m", "streamforest", *arguments]) as replay:
            threading.Thread(target=_print_next_steps, args=[replay, url], daemon=True).start()
            try:
                server.serve(settings.model_copy(update={"port": port}))
            finally:
                replay.terminate()


def _print_next_steps(replay: subprocess.Popen[bytes], url: str) -> None:
    if replay.wait() == 0:
        console.print(
            "\nStill serving; Ctrl-C stops it. Try:"
            f"\n  curl '{url}/predict?Elevation=2600&Slope=5'"
            f"\n  curl {url}/stats"
            f"\n  {url}/ for the dashboard, and {url}/docs for every route"
        )


def _find_free_port(preferred: int, allow_fallback: bool) -> int:
    for port in [preferred, 0] if allow_fallback else [preferred]:
        with suppress(OSError), socket.create_server((LOOPBACK, port)) as listener:
            return int(listener.getsockname()[1])
    raise InvalidInputError(f"Cannot listen on port {preferred}. Choose another with --port.")


def _load_settings(**overrides: Any) -> Settings:
    from pydantic import ValidationError

    from streamforest.settings import Settings

    try:
        return Settings(**{name: value for name, value in overrides.items() if value is not None})
    except ValidationError as error:
        messages = [
            f"{name} (STREAMFOREST_{name.upper()}): {entry['msg']}"
            if (name := "".join(map(str, entry["loc"][:1])))
            else f"combination: {entry.get('ctx', {}).get('error', entry['msg'])}"
            for entry in error.errors()
        ]
        raise InvalidInputError(f"Invalid setting {'; '.join(messages)}.") from None
