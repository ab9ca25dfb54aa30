"""PDSRF, the proximity-driven streaming random forest (Zhukov and Sidorov, 2016)."""
