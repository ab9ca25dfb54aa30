from streamforest.streaming.warning_summary import WarningSummary
from streamforest.streaming.warnings import MAX_WARNINGS


def make_warning(column, count):
    return {"code": "code", "column": column, "count": count, "detail": f"{count} in {column}."}


def test_counts_are_summed_and_the_first_example_is_kept():
    summary = WarningSummary()
    summary.add([make_warning("a", 1), make_warning("b", 2)])
    summary.add([make_warning("a", 3)])
    summed = make_warning("a", 4) | {"detail": "1 in a."}
    assert summary.to_list() == [summed, make_warning("b", 2)]


def test_summary_is_bounded_and_counts_what_it_omits():
    summary = WarningSummary()
    summary.add([make_warning(str(column), 2) for column in range(1000)])
    warnings = summary.to_list()
    assert (len(warnings), warnings[-1]["code"]) == (MAX_WARNINGS + 1, "warnings_omitted")
    assert sum(warning["count"] for warning in warnings) == 2000
