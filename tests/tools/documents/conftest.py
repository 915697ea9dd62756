from contextlib import closing

import pytest

from tests.tools.documents.helpers import BytesConverter
from tools.documents.kinds import format_of


@pytest.fixture(scope="module")
def converter():
    with closing(BytesConverter()) as shared:
        yield shared


@pytest.fixture
def read(converter):
    return lambda data, name="sample": converter.text(data, name, format_of(name, data[:4096]))
