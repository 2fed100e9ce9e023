"""The quick reader of text either agrees with the careful one or leaves the file to it."""

import numpy as np
import pytest

from sketchla.tables import plain_csv, read
from sketchla.tables.columns import assign_roles
from sketchla.tables.settings import Dialect, Selection

ROWS = "".join(f"{i / 4},{i % 7 - 3}e-1,{i % 3 + 9},{'note ' * 10}\n" for i in range(420))
SELECTION = Selection("y", ("x",), ("g",), drop_missing=True)

#: Last lines that the quick reader takes.
PLAIN = [
    "",
    "1,2,9,last line without an end",
    "1,2,9,a\r\n3,4,9,b\r5,6,9,c\n\n\n",
    '"1","2","a, b","c"\n',
    'NA,2,9,\n1,,9,\n1,2,null,\n"",1,9,\nNaN,NULL,9,a\n',
    "+1, .5 , 9 ,ż\n0.1234567890123456789,1.e-320,Zu\u0308rich,\n1,2,Zürich,\n",
]
#: And those that it must not.
ODD = [
    *(f"1,{cell},9,a\n" for cell in ["inf", "1e999", "nan(1)", "NAN", "na", "1_0", "0x10", "1d2"]),
    *(f"1,{cell},9,a\n" for cell in ["−1", '"1,5"', '"1"2', "9007199254740993", "+-1", "true"]),
    *["1,2,9\n", "1,2,9,a,b\n", "1,2,9,a,\n", ",,,\n", ',,"", \n', " \n"],
    *['1,2,9,"a\n3,4,9,b\n', '1,2,9,"a\n3,4,9,b"\n', '1,2, "9",a\n', '1,2,"a""b",c\n'],
    "1,2,9,\udcff\n",
]


def outcome(path, quick, monkeypatch):
    """Return what was read or the error, and whether the careful reader was spared."""
    careful = []
    with monkeypatch.context() as patch:
        patch.setattr(read, "PLAIN_FROM_BYTES", 0 if quick else np.inf)
        patch.setattr(plain_csv, "PIECE_BYTES", 5000)
        patch.setattr(plain_csv, "COLUMN_BYTES", 0)
        source = read.text_source
        patch.setattr(read, "text_source", lambda *given: careful.append(1) or source(*given))
        try:
            table = read.read_table(path, "table", choose, Dialect())
        except ValueError as error:
            return str(error), not careful
    data = table.data("A", whole=True)
    return (data.names, data.rows.dense(data.rows.dtype).tolist(), list(table.dropped)), not careful


def choose(header):
    return assign_roles(header, SELECTION), SELECTION


@pytest.mark.parametrize("ending", PLAIN + ODD)
def test_both_readers_agree(ending, tmp_path, monkeypatch):
    path = tmp_path / "t.csv"
    path.write_bytes(f"\ufeff# title\ny,x,g,note\n{ROWS}{ending}".encode(errors="surrogateescape"))
    found, was_quick = outcome(path, True, monkeypatch)
    assert was_quick == (ending in PLAIN)
    if was_quick:
        assert found == outcome(path, False, monkeypatch)[0]


@pytest.mark.parametrize("last", ["1,2,9,Total", f"{419 * 420 / 8 + 1},1,9,"])
def test_a_row_of_totals_is_still_refused(last, tmp_path, monkeypatch):
    path = tmp_path / "t.csv"
    path.write_text(f"y,x,g,note\n{ROWS}1,1,9,\n{last}\n")
    assert "looks like a summary" in outcome(path, True, monkeypatch)[0]
