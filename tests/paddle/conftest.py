import pytest

from tests.paddle.support import Paddle, require_paddle


@pytest.fixture(scope="package")
def paddle():
    require_paddle()
    handle = Paddle()
    yield handle
    handle.close()
