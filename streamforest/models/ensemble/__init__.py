"""Ensembles: members of any kind, and the strategies that combine their predictions."""
