import pytest

from throttle_core import Limiter
from throttle_core.testing import StoreConformance


class TestJsonFile(StoreConformance):
    @pytest.fixture
    def store(self, tmp_path):
        return Limiter(limit="1/second", store=f"jsonfile://{tmp_path}/limits.json").store
