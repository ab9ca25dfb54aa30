"""The HTML report of `streamforest analyze`."""
