"""The IR and everything that rewrites it. Imports neither the exporter nor the command line."""
