import os
import signal

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")
settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would every command that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The default size and precisions go by the CPU's instructions, and tests must not.
# VNNI stays, since PyTorch chooses its int8 kernel by the CPU itself, and that overflows without it.
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE_VNNI"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
