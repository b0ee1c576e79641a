"""Damage to one row of a table costs only that row."""

import pytest

from validator.batch.tables import records
from validator.sandbox.source import decode


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("t.csv", b'kernel,ref\na,"r\nb,r\nc,r\n', [(2, ""), (3, "b"), (4, "c")]),
        ("t.csv", b'kernel,ref\na,"r\nb,"r"\nc,"r\n', [(2, ""), (3, "b"), (4, "")]),
        ("t.csv", b'kernel,ref\n"a" ,r\nb,"two\nlines"\nc,r\n', [(2, "a"), (4, "b"), (5, "c")]),
        ("t.jsonl", '{"kernel": "\xe9"}\n{"kernel": "\xe9'.encode()[:-1], [(1, "\xe9"), (2, "")]),
    ],
)
def test_rows_beside_a_damaged_one(tmp_path, name, content, expected):
    (table := tmp_path / name).write_bytes(content)
    found = list(records(table))
    assert [(record.line, record.text("kernel")) for record in found] == expected
    assert [bool(record.error) for record in found] == [not kernel for _, kernel in expected]


def test_the_end_mark_of_dos_after_utf_16():
    assert decode("x = 1\r\n".encode("utf-16") + b"\x1a") == "x = 1\n"
