import tempfile

from qcade_core.jit import jit


def double(number):
    return 2 * number


def test_a_function_compiles_where_no_cache_folder_is_writable(monkeypatch):
    assert jit()(double).stats.cache_path

    def refuse(*_, **__):
        raise PermissionError("read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", refuse)  # how Numba tries each folder
    compiled = jit()(double)
    assert compiled(21) == 42 and compiled.stats.cache_path is None
