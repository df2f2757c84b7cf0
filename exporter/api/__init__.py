"""The public functions."""

from progopt.exporter.api.commands import diff, export, inspect, optimize, verify
from progopt.exporter.api.editing import apply_pass, load, register_pass, save
from progopt.exporter.reports.report import Report

__all__ = ["Report", "apply_pass", "diff", "export", "inspect", "load", "optimize", "register_pass", "save", "verify"]
