import pytest
from cues import QUICK

import qcade


@pytest.fixture
def train(tmp_path):
    def run(env, out="run", **settings):
        return qcade.train(env, out=tmp_path / out, **QUICK | settings)

    return run
