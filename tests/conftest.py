import os
import signal

import pytest
from hypothesis import settings

from warm_torch import READ_AT_IMPORT

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would every command that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The default size and precisions go by the CPU's instructions, and tests must not.
# VNNI stays, since PyTorch chooses its int8 kernel by the CPU itself, and that overflows without it.
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE_VNNI"
FIRST_VARIABLES = set(os.environ)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="module")
def without_libraries_variables():
    """Libraries that the tests import, such as Lightning, set variables which the runs must not inherit."""
    for name in set(os.environ) - FIRST_VARIABLES:
        if name.startswith(READ_AT_IMPORT):
            del os.environ[name]
