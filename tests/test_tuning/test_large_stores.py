"""A plan's work does not grow with the tuning store, and yet it sees what other processes add."""

import os
from unittest.mock import Mock

import pytest
from support.pretend_tuning import tuned

from cutlass_ops.problems.jobs import Sizes
from cutlass_ops.runtime import files
from cutlass_ops.tuning import store
from cutlass_ops.tuning.choice import Choice
from cutlass_ops.tuning.hints import Hint
from cutlass_ops.tuning.records import Record


def save(*rows):
    for m in rows:
        store.save(Record("G", "K", Sizes(1, m, 64, 64), ((Choice("64x8", 1), 1.0),)))


def near(m, hint=None):
    return (record.sizes.m for record in store.stored("G", "K", Sizes(1, m, 64, 64), hint))


@pytest.fixture
def listdir(monkeypatch):
    monkeypatch.setattr(os, "listdir", Mock(wraps=os.listdir))
    return os.listdir


def test_a_tuned_shape_is_found_without_a_listing(listdir):
    assert tuned(100, 64, 64)[1]
    listdir.reset_mock()
    assert (tuned(100, 64, 64)[1], listdir.call_count) == (False, 0)


def test_a_folder_is_listed_again_only_after_a_change(listdir, monkeypatch):
    for name in ("_TICK_SECONDS", "_COARSE_TICK_SECONDS"):
        monkeypatch.setattr(files, name, -1, raising=False)
    save(50, 90, 120, 1100, 2000)
    assert [list(near(100)), list(near(1200)), list(near(1900, Hint.FORWARD))] == [[90, 120], [1100], [2000, 1100]]
    assert listdir.call_count == 1
    save(101)
    os.utime(*store.folder.path.iterdir(), (1, 1))  # a later tick
    assert list(near(100)) == [101, 90, 120]


def test_a_change_within_one_tick_of_the_file_systems_clock_is_seen(monkeypatch):
    monkeypatch.setattr(os, "fstat", lambda _: Mock(st_ino=1, st_mtime_ns=0, st_ctime_ns=0, st_size=0))
    save(90)
    assert list(near(100)) == [90]
    save(101)
    assert list(near(100)) == [101, 90]
