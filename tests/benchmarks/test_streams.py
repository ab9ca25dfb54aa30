from benchmarks.peers.streams import locate_stream


def test_bundled_stream_needs_no_data_directory(tmp_path):
    assert locate_stream("covertype", None, tmp_path).is_file()
