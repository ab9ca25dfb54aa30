def test_import_overwrites_trained_model_only_with_replace(run_cli, client, model_file):
    client.learn([{"a": 1}], ["x"])
    assert "--replace" in run_cli("import", model_file, "--model", client.model).stderr
    assert client.stats()["rows_seen"] == 1
    assert run_cli("import", model_file, "--model", client.model, "--replace").exit_code == 0
    assert client.stats()["rows_seen"] == 1200
