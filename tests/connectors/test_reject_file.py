import json
from contextlib import closing

from streamforest.connectors.reject_file import RejectFile
from streamforest.errors import InvalidInputError


def reject_offsets(path, offsets):
    with closing(RejectFile(path, window_size=3)) as rejects:
        for offset in offsets:
            rejects.add_event("broken", InvalidInputError("reason"), offset=offset)
    return rejects.event_count


def test_only_recent_records_are_deduplicated(tmp_path):
    path = tmp_path / "rejects.ndjson"
    assert reject_offsets(path, [*range(10), 7, 8, 9]) == 10
    assert reject_offsets(path, [9, 9, 0]) == 2
    offsets = [json.loads(line)["offset"] for line in path.read_text().splitlines()]
    assert offsets == [*range(10), 0]
