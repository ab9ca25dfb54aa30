"""k-nearest neighbors, a member of `auto`."""
