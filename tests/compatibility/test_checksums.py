"""The fixtures stand for files that users already have, so they must never change."""

import hashlib

from tests.compatibility.harness import FIXTURE_DIRECTORY

# Pinned here as well, so that regenerating SHA256SUMS with the fixtures fails too.
MANIFEST_SHA256 = "2c674bc97bdd5cad92b8a144b1db3644890f6c0334718af9892d9480d86b7d13"


def compute_sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def test_fixtures_match_pinned_checksums():
    manifest = FIXTURE_DIRECTORY / "SHA256SUMS"
    assert compute_sha256(manifest) == MANIFEST_SHA256
    lines = (line.split() for line in manifest.read_text().splitlines())
    expected = {name: checksum for checksum, name in lines}
    actual = {
        path.relative_to(FIXTURE_DIRECTORY).as_posix(): compute_sha256(path)
        for path in FIXTURE_DIRECTORY.rglob("*")
        if path.is_file() and path.name not in ("README.md", "SHA256SUMS")
    }
    assert actual == expected
