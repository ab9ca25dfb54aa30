import polars as pl

from streamforest.streaming.stream import StreamingModel


def test_ignored_column_of_pending_rows_is_not_reported_as_unused():
    model = StreamingModel("pdsrf", columns={"card": "ignore", "absent": "number"})
    model.predict(pl.DataFrame({"card": ["a", "b"], "size": [1, 2]}), ids=[1, 2])
    warnings = model.label([1, 2], ["no", "yes"]).warnings
    assert [(w["code"], w["column"]) for w in warnings] == [("unused_declaration", "absent")]
