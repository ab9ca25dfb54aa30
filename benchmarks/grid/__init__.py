"""Latency of every streamforest interface, on synthetic tables of many shapes."""
