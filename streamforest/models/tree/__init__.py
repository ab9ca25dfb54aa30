"""Decision trees as flat arrays: traversal, the top-down builder and its splitters.

In this package, `sample` is one feature vector, `row` is its index in `samples`, and `indices`
holds the rows of one node. Kernels cast indices to unsigned to skip Numba's negative-index check.
"""
