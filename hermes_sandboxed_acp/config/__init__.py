"""One schema, read in layers."""
