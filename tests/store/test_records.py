import numpy as np
import pytest

from modeseek.core.description import Facts
from modeseek.core.picture import Picture
from modeseek.store.scratch import Damaged, pack, unpack


def test_nested_records_come_back_with_their_types():
    values = np.arange(24, dtype=np.uint16).reshape(2, 3, 4)[:, ::2]
    picture = Picture(values, np.empty((0, 4), bool), (1, 0), False, None, Facts(pixel_size=[0.1, 1 / 3], unit="µm"))
    (back,) = unpack(pack([picture]), list[Picture])
    assert type(back) is Picture
    assert back[2:] == picture[2:]
    np.testing.assert_array_equal(back.values, values, strict=True)
    np.testing.assert_array_equal(back.valid, picture.valid, strict=True)


@pytest.mark.parametrize("spoil", [lambda data: b"", lambda data: bytes(4), lambda data: data[:-1], bytes.swapcase])
def test_damage_is_noticed(spoil):
    with pytest.raises(Damaged):
        unpack(spoil(pack({"a": np.arange(9)})), dict[str, np.ndarray])


def test_a_large_array_goes_in_pieces(monkeypatch):
    monkeypatch.setattr("modeseek.store.scratch._PIECE_VALUES", 7)
    values = np.arange(60, dtype=np.float32).reshape(6, 10)[:, ::2]
    np.testing.assert_array_equal(unpack(pack(values), np.ndarray), values)


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 7), (300, 300)])
def test_booleans_come_back_from_a_bit_each(shape):
    values = np.asarray(np.random.default_rng(0).random(shape) < 0.5)
    data = pack(values)
    assert len(data) < values.size / 8 + 100
    np.testing.assert_array_equal(unpack(data, np.ndarray), values, strict=True)


@pytest.mark.parametrize("n_random", [4, 150_000])
def test_a_large_array_comes_back_whether_or_not_it_shrinks(n_random):
    values = np.zeros(150_000, np.uint8)
    values[:n_random] = np.random.default_rng(0).integers(256, size=n_random)
    data = pack(values)
    assert len(data) < n_random + 2000
    np.testing.assert_array_equal(unpack(data, np.ndarray), values, strict=True)
