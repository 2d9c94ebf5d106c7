import os

import pytest


@pytest.fixture(autouse=True, scope="module")
def plain_environment():
    """One thread, which is fastest for tiny models, and none of the caller's settings."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        for name in list(os.environ):
            if name.startswith(("KUBERNETES_", "STORAGE_EMULATOR", "TUNEUP_RUN", "TUNEUP_PROC")):
                patch.delenv(name)
        yield
