from contextlib import closing

import pytest

from tools.documents.converter import Converter
from tools.documents.kinds import kind_of


@pytest.fixture(scope="module")
def converter():
    with closing(Converter()) as shared:
        yield shared


@pytest.fixture
def read(converter):
    return lambda data, name="sample": converter.text(data, name, kind_of(name, data[:4096]))
