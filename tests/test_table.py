from segeval.table import Table


def test_numbers_have_ten_digits_and_undefined_cells_are_empty():
    table = Table({"a": [2 / 3, -0.0, 2**33, 1e-12], "b": [None, float("nan"), -1.5, 1.0]})
    assert table.to_csv() == b"a,b\n0.6666666667,\n0,\n8589934592,-1.5\n1e-12,1\n"


def test_text_that_a_spreadsheet_would_run_gets_an_apostrophe():
    lines = Table({"=h": ["+1", " =1", "-1", "-1+1", "x;=1", "\t=1"]}).to_csv().decode().splitlines()
    assert lines == ["'=h", "'+1", "' =1", "-1", "'-1+1", '"x;=1"', '"\'\t=1"']
