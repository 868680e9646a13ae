from pathlib import Path

import pytest

from mention_jax.runtime import jit


@pytest.fixture
def package_directory(tmp_path, monkeypatch):
    """A synthetic package with one compiled source file."""
    (tmp_path / "store").mkdir()
    (tmp_path / "store" / "callee.py").write_text("LIMIT = 1")
    monkeypatch.setattr(jit, "_PACKAGE_DIRECTORY", tmp_path)
    monkeypatch.setattr(jit, "find_cache_directory", jit.find_cache_directory.__wrapped__)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    return tmp_path


def test_a_change_to_any_compiled_source_changes_the_cache_directory(package_directory):
    old_directory = jit.find_cache_directory()
    assert jit.find_cache_directory() == old_directory
    (package_directory / "store" / "callee.py").write_text("LIMIT = 2")
    assert jit.find_cache_directory() != old_directory


def test_a_read_only_package_uses_the_users_cache(package_directory, monkeypatch):
    (package_directory / "__pycache__").touch()  # blocks the directory even for root
    monkeypatch.setattr(jit, "get_cache_directory", lambda name: package_directory / "user" / name)
    assert Path(jit.find_cache_directory()).parent == package_directory / "user"


def test_functions_compile_without_a_writable_cache(package_directory, monkeypatch):
    (package_directory / "__pycache__").touch()
    monkeypatch.setattr(jit, "get_cache_directory", lambda name: None)
    increment = jit.compiled(lambda value: value + 1)
    assert increment(1) == 2
    assert increment.stats.cache_path is None
