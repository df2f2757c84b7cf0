"""The record of a run, and its forms: JSON, Markdown and HTML."""
