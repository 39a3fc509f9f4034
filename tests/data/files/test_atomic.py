import re

import pytest

from tests.internals import atomic_path, write_atomically


def make_file(path):
    path.write_text("new")


def make_folder(path):
    path.mkdir()
    (path / "inner").write_text("new")


@pytest.mark.parametrize(("make", "written"), [(make_file, "out"), (make_folder, "out/inner")])
def test_it_appears_only_when_the_block_ends(tmp_path, make, written):
    with atomic_path(tmp_path / "out") as partial:
        make(partial)
        assert re.fullmatch(r"out\.\w+\.partial", partial.name)
        assert list(tmp_path.iterdir()) == [partial]
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]
    assert (tmp_path / written).read_text() == "new"


@pytest.mark.parametrize("make", [make_file, make_folder, lambda path: None])
def test_an_interrupted_block_leaves_nothing(tmp_path, make):
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "out") as partial:
        make(partial)
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_folder_with_files_is_not_replaced(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/mine").touch()
    with pytest.raises(OSError), atomic_path(tmp_path / "out") as partial:
        make_folder(partial)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["mine", "out"]


def test_a_failed_check_keeps_the_old_file(tmp_path):
    write_atomically(tmp_path / "out", b"old")
    with pytest.raises(ZeroDivisionError):
        write_atomically(tmp_path / "out", b"new", check=lambda: 1 / 0)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
