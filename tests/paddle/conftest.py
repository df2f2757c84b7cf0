import pytest

from tests.paddle.support import FORMATS, Paddle, require_paddle


@pytest.fixture(scope="package")
def paddle():
    require_paddle()
    handle = Paddle()
    for format in FORMATS:  # Or the first test would seem slow.
        handle.call(format, "start")
    yield handle
    handle.close()
