"""`streamforest replay`."""

import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import IO, Annotated

from typer import BadParameter, Option

from streamforest.cli import options
from streamforest.cli.ordering.row_order import RowOrder
from streamforest.cli.output import create_client, print_rejects, print_result, print_warnings
from streamforest.cli.signals import defer_stop_signals


def replay_source(
    source: options.Source,
    url: options.Url = options.DEFAULT_URL,
    model: options.ModelName = "default",
    kind: options.Kind = None,
    task: options.TaskOption = None,
    params: options.Params = None,
    columns: options.Columns = None,
    columns_file: options.ColumnsFile = None,
    target: options.Target = None,
    weight: options.Weight = None,
    block: options.Block = 500,
    limit: options.Limit = None,
    shuffle: options.Shuffle = False,
    order_by: options.OrderBy = None,
    keep_order: options.KeepOrder = False,
    seed: options.ModelSeed = None,
    charset: options.Charset = "utf-8",
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue at the model's offset for this source.")
    ] = False,
    follow: Annotated[
        bool,
        Option("--follow", help="Keep reading as the file grows or rotates. Implies --resume."),
    ] = False,
    flush_seconds: options.FlushSeconds = 1,
    rejects_path: options.Rejects = None,
    rate: options.Rate = 0,
    as_json: options.AsJson = False,
) -> None:
    """Stream a source to a running service, which predicts each block and then learns it."""
    from streamforest.cli.follower import FileFollower
    from streamforest.cli.ordering.ordered_reader import OrderedSourceReader
    from streamforest.cli.uploader import Replay, upload_source
    from streamforest.connectors.model_setup import fetch_ignored_columns
    from streamforest.connectors.reject_file import RejectFile
    from streamforest.data import TextOptions
    from streamforest.data.readers.live_stream import LiveStream, PipeStream

    if follow and (limit or shuffle or order_by):
        raise BadParameter("--follow has no end, so it excludes --limit, --shuffle and --order-by.")
    order = RowOrder((seed or 0) if shuffle else None, order_by, keep_order or follow)
    types = options.parse_column_types(columns, columns_file)
    config = options.build_model_config(kind, params, types, seed, task)
    text_options = TextOptions(charset, separator, decimal, header)

    def open_reader(
        stream: LiveStream | None, target: str | None, is_verified: bool = False
    ) -> OrderedSourceReader:
        return OrderedSourceReader(
            source, block, limit, text_options, target, weight, order, types, stream, is_verified
        )

    with ExitStack() as resources:
        client = resources.enter_context(create_client(url, model))
        pipe = None if order.is_reordered else _open_pipe(source, resources)
        if follow and not pipe:
            _check_followable(source)
        rejects = None
        if rejects_path:
            rejects = file = RejectFile(options.resolve_output_path(rejects_path, source))
            resources.enter_context(closing(file))
            text_options = replace(
                text_options,
                reject_line=lambda n, text, error: file.add_event(
                    text, error, source=source, line=n
                ),
            )
        if rejects or follow:
            text_options = replace(
                text_options, ignored_columns=fetch_ignored_columns(client, types)
            )
        replay = Replay(client, config, rate, rejects)
        if pipe or follow:
            replay.should_stop = resources.enter_context(defer_stop_signals())
        declared_columns = list(options.parse_pairs(columns))
        if follow and not pipe:
            follower = FileFollower(
                replay,
                Path(source),
                open_reader,
                text_options,
                target,
                weight,
                flush_seconds,
                declared_columns,
            )
            result = follower.follow_file()
        else:
            stream = PipeStream(pipe, flush_seconds, replay.should_stop) if pipe else None
            with open_reader(stream, target) as reader:
                reader.check_columns_exist(declared_columns)
                result = upload_source(replay, reader, resume)
        print_result(result, as_json)
        print_warnings(result["warnings"])
        print_rejects(result["rows_rejected"], rejects_path)


def _open_pipe(source: str, resources: ExitStack) -> IO[bytes] | None:
    """Return None for a source that cannot keep its reader waiting."""
    if source == "-":
        return None if sys.stdin.buffer.seekable() else sys.stdin.buffer
    return resources.enter_context(Path(source).open("rb")) if Path(source).is_fifo() else None


def _check_followable(source: str) -> None:
    from streamforest.data.sources import BUNDLED_DATASETS, STANDARD_INPUT

    path = Path(source)
    is_file = path.is_file() or (not path.exists() and path.parent.is_dir())
    if not is_file or source in (STANDARD_INPUT, *BUNDLED_DATASETS):
        raise BadParameter(f"--follow takes a file in an existing directory, got {source!r}.")
