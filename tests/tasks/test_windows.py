"""Windows cover a text, overlap, and give each token to one of them."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from uwaga.tasks.windows import shares, windows


@given(st.integers(0, 5000), st.integers(1, 600))
def test_windows(length, room):
    spans = windows(length, room)
    assert (spans[0].start, spans[-1].stop) == (0, length)
    assert {each.stop - each.start for each in spans} == {min(room, length)}
    assert all(one.stop - other.start >= room // 4 for one, other in pairwise(spans))
    assert len(spans) * room <= 4 * length / 3 + room
    assert [token for share in shares(spans) for token in share] == list(range(length))
    for window, share in zip(spans, shares(spans), strict=True):
        assert share.start - window.start >= (room // 8 if window.start else 0)
        assert window.stop - share.stop >= (room // 8 if window.stop < length else 0)
