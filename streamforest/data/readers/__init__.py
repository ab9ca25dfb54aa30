"""One reader for each file format. Readers yield tables of bounded size and infer no types."""
