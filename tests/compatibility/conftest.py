from tests.cli.conftest import sandbox

__all__ = ["sandbox"]
