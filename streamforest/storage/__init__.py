"""Durability: a journal of every write, snapshots that truncate it, and recovery from both."""
