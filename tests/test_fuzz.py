import random

import pytest

from tests import fuzz


@pytest.mark.anyio
@pytest.mark.parametrize("target", [fuzz.archives, fuzz.terminal])
async def test_the_first_rounds_find_nothing(tools, target):
    for seed in range(40):
        await target(random.Random(seed), tools)
