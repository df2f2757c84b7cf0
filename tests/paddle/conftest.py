import importlib.util

import pytest

from tests.paddle.support import Paddle


@pytest.fixture(scope="package")
def paddle():
    if importlib.util.find_spec("paddle") is None:
        pytest.skip("needs the `paddle` extra")
    handle = Paddle()
    yield handle
    handle.close()
