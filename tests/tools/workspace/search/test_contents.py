import re

from hypothesis import given
from hypothesis import strategies as st

from tools.workspace.search.contents import whole_lines


@given(st.lists(st.sampled_from([b"a", b"bc", b"\n", b"\r\n"])), st.integers(3, 9))
def test_pieces_give_back_the_lines_however_the_file_is_cut(parts, size):
    data = b"\n" + b"".join(parts)
    pieces = list(whole_lines(data[at : at + size] for at in range(0, len(data), size)))
    numbered = [(first + at, line) for first, piece in pieces for at, line in enumerate(piece.split(b"\n")[:-1])]
    assert numbered == list(enumerate(re.split(rb"\r?\n", re.sub(rb"\r?\n\Z", b"", data)), 1))
