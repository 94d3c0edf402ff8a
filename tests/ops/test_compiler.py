"""Whatever is wrong with Numba's cache costs a compilation, and nothing more."""

import errno
import os

import numba
import pytest

from torch_align.ops._numba.compiler import kernel


def twice(value):
    return 2 * value


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert run(3) == (6, "compiled")
    return tmp_path


def run(value):
    """As a new process would."""
    compiled = kernel(twice)
    return compiled(value), "cached" if compiled.stats.cache_hits else "compiled"


def full_disk(source, target):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-40], lambda b: b[:200] + bytes(100) + b[300:]],
    ids=["emptied", "cut off", "zeroed"],
)
def test_a_damaged_cache_is_replaced(cache, suffix, damage):
    [path] = cache.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert run(3) == (6, "compiled")
    assert run(3) == (6, "cached")


def test_an_index_that_points_at_other_code_is_not_believed(cache):
    run(0.25)
    integers, floats = sorted(cache.rglob("*.nbc"))
    floats.write_bytes(integers.read_bytes())
    assert run(0.25) == (0.5, "compiled")


def test_a_full_disk_is_named_and_the_kernel_runs(cache, monkeypatch, caplog):
    monkeypatch.setattr(os, "replace", full_disk)
    assert run(0.25) == (0.5, "compiled")
    assert str(cache) in caplog.text
    assert os.strerror(errno.ENOSPC) in caplog.text
    assert run(3) == (6, "cached")
