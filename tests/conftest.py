import shutil
import signal

import pytest
from hypothesis import settings

import uwaga
from tests.support import reference, save_with_tokenizer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C, and so would its children


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    """A tiny LLaMA with a tokenizer. Do not change it."""
    return save_with_tokenizer(reference(), tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def tiny(tiny_folder):
    return uwaga.load(tiny_folder)


@pytest.fixture
def folder(tiny_folder, tmp_path):
    """A copy to change."""
    return shutil.copytree(tiny_folder, tmp_path / "model")
