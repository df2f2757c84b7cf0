"""Reading a graph: what its ops compute together. Nothing here edits."""
