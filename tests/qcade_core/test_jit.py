import os
import tempfile
from pathlib import Path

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


def test_a_cache_from_before_an_upgrade_is_not_read():
    compiled = jit()(double)
    assert compiled(1) == 2
    for index in Path(compiled.stats.cache_path).glob("test_jit.double-*.nbi"):
        index.write_bytes(b"names a class that is gone")
        os.utime(index, (0, 0))
    assert jit()(double)(2) == 4
