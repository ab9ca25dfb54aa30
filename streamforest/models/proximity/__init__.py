"""Forest proximity (Breiman, 2001): the fraction of trees in which two rows share a leaf.

Everything here is computed from `leaves[row, tree]`, so it works with any forest.
"""
