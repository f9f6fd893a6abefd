import pytest
from gpu import Gpu, load_driver

import kernwright as kw


@pytest.fixture(scope="session")
def contexts(tmp_path_factory):
    """One for each back end. The tests of a process share them, so that each operator compiles once."""
    folder = tmp_path_factory.mktemp("cache")
    return {backend: kw.Context(backend=backend, cache_dir=folder) for backend in ("cpu", "interp")}


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch, contexts):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNWRIGHT_CACHE_DIR", str(tmp_path / "cache"))  # for the processes that a test starts
    kw.set_default_context(contexts["cpu"])


@pytest.fixture(params=["cpu", "interp"])
def _on_both_backends(request, contexts, _in_a_fresh_folder):
    kw.set_default_context(contexts[request.param])


@pytest.fixture
def driver():
    return load_driver()


@pytest.fixture
def gpu(driver):
    opened = Gpu(driver)
    yield opened
    opened.close()
