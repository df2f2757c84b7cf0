"""The commands that read models and write none."""
