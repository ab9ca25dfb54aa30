"""Event sources that feed the service through `Client`: files, pipes and Kafka.

A connector keeps no state. Each write carries the range of source offsets that it covers, which
the service compares with its own and journals with the rows.
"""
