"""Without Paddle, the tests that need it are skipped on a developer's machine, and fail in CI."""

import importlib.util
import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_paddle_is_missed((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_paddle_is_missed((yield))


def _fail_if_paddle_is_missed(report):
    reason = report.longrepr[2] if report.skipped and isinstance(report.longrepr, tuple) else ""
    if os.environ.get("CI") and "paddle" in reason.lower() and not importlib.util.find_spec("paddle"):
        report.outcome, report.longrepr = "failed", f"CI must run every test of Paddle. {reason}"
    return report


@pytest.fixture(autouse=True)
def every_graph_is_freed(monkeypatch):
    """As only large ones are, so that any later use of a result's graph fails a test."""
    monkeypatch.setattr("progopt.exporter.pipeline._NAMES_WORTH_FREEING", 0)
