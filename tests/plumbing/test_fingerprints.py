import os

import pytest

from protosurgeon.support.fingerprints import Fingerprint

LARGE = 3 * 2**20


@pytest.fixture
def large_file(tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(bytes(LARGE))
    os.utime(path, (1, 1))
    return path


def change_last_byte(path):
    with path.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"x")


def test_a_large_file_may_change_its_mode_and_move(large_file):
    fingerprint = Fingerprint(large_file)
    large_file.chmod(0o400)
    moved = large_file.rename(large_file.with_name("elsewhere"))
    assert not fingerprint.matches()
    moved.rename(large_file)
    assert fingerprint.matches()


def test_a_write_between_the_samples_shows_in_the_modification_time(large_file):
    fingerprint = Fingerprint(large_file)
    change_last_byte(large_file)
    assert not fingerprint.matches()


def test_other_content_with_the_same_modification_time_shows_in_the_samples(large_file):
    fingerprint = Fingerprint(large_file)
    large_file.write_bytes(b"x" * LARGE)
    os.utime(large_file, (1, 1))
    assert not fingerprint.matches()


def test_a_whole_fingerprint_goes_by_content_alone(large_file):
    fingerprint = Fingerprint(large_file, whole=True)
    large_file.touch()
    assert fingerprint.matches()
    change_last_byte(large_file)
    assert not fingerprint.matches()
