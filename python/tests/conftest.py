import pytest


@pytest.fixture(autouse=True)
def _with_an_empty_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNWRIGHT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(params=["cpu", "interp"])
def _on_both_backends(request, monkeypatch):
    monkeypatch.setenv("KERNWRIGHT_BACKEND", request.param)
