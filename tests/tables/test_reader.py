import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from numeth_cli.errors import SpecError
from numeth_cli.tables.reader import read_table

X, Y = [1.5, -2.0, 1234.5], [0.25, 1e-5, 7.0]


@pytest.fixture
def read_content(tmp_path):
    def read_content(content):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, "data")

    return read_content


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,0.25\n-2,1e-5\n1234.5,7\n",
        "\ufeffX , Y \r\n1.5 , .25\r\n\r\n-2 , 1E-05\r\n  \r\n1234.5 , 7.\r\n,\r\n",
        "x,y\r1.5,0.25\r-2,1e-5\r1234.5,7",
        "Run 7\n\nx; y\n1,5;0,25\n-2;1,0E-5\n1234,5;7\n;\n",
        "x;y\n1,5;0,25\n-2;1,0E-5\n1.234,5;7\n",
        "x\ty\n1,5\t0,25\n−2\t1e-5\n1\u202f234,5\t7\n",
        "# made by a solver\n# x y\n  1.5  0.25\n -2  1.0D-05\n1234.5  7\n",
        "x y\n1,5 0,25\n-2 1e-5\n1234,5 7\n",
        '"x","y"\n"1.5","0.25"\n"-2","1e-5"\n"1,234.5","7"\n',
        "Test 7, second batch\nx,y\n1.5,0.25\n-2,1e-5\n1234.5,7\n",
        "Exported by,Ann\nRows,3\n\nx,y\n1.5,0.25\n-2,1e-5\n1234.5,7\n",
        "sep=;\nx;y;\n1.5;0.25;\n-2;1e-5;\n1234.5;7;\n",
        ",x,y\n0,1.5,0.25\n1,-2,1e-5\n2,1234.5,7\n",
        'x,y,note\n1.5,0.25\n-2,1e-5,"hot; wet,\nagain"\n1234.5,7\n',
        "x,y\ns,kg/m3\n# rig 2\n1.5,0.25\n#9,9\n-2,1e-5\n1234.5,7\n",
        "x,y\n[-],(counts)\n1.5,0.25\n-2,1e-5\n1234.5,7\n\nSource: lab 3, 2024, page 7\nEnd\n",
        "# measured data\nx y\n1.5 0.25\n-2 1e-5\n1234.5 7\nMeasured on 3 May by Ann\n",
        "# made today\n# x y\n# s m\n1.5 0.25\n-2 1e-5\n1234.5 7\n# 8 9\n",
        "x,y\n1.5,0.25\nx,y\n-2,1e-5\n1234.5,7\n",
        "id,x,y\n,-,-\na,1.5,0.25\nb,-2,1e-5\nc,1234.5,7\n",
        'x,y\n---,---\n1.5,0.25\n# gauge, "B\n-2,1e-5\n1234.5,7\n1) sensor was replaced\n',
        "x,y\n1.5,25%\n-2,0.001 %\n1234.5,700%\n",
        "id,x,y\na,1.5,0.25\nb,-2,1e-5\n#c,3,3\nd,1234.5,7\n",
        "id,x,y\n#1,1.5,0.25\n#2,-2,1e-5\n#3,1234.5,7\n",
        "id,x,y\nmin,1.5,0.25\nmean,-2,1e-5\nmax,1234.5,7\n",
        "id,x,y\na,1.5,0.25\nb,-2,1e-5\nc,1234.5,7\nMean,411.3,2.42\nSD,712.9,3.97\nQ1 (25%),0,0\n",
        "id;x;y\n1;1,5;0,25\n2;-2;1e-5\n3;1234,5;7\nSumme;1234;7,25\nMittelwert;411,3;2,4\n",
        "id,x,y\nTotal,1234,7.25\na,1.5,0.25\nb,-2,1e-5\nc,1234.5,7\n",
        "id,x,y\na,1.5,0.25\na,-2,1e-5\na Total,-0.5,0.25\nb,1234.5,7\n",
        "id,x,y\na,1.5,0.25\nb,-2,1e-5\nc,1234.5,7\n,1234,7.25\n",
        "x,y,note\n1.5,0.25,\n-2,1e-5,total failure\n1234.5,7,\n1234,7.25,合計\n",
        "Inputs,\nx,y\n1.5,0.25\n-2,1e-5\n1234.5,7\n",
    ],
)
def test_common_table_layouts_parse_identically(read_content, text):
    table = read_content(text)
    assert (table.read_numbers("x").tolist(), table.read_column("y").tolist()) == (X, Y)


@pytest.mark.parametrize("text", ["Yield stress\n1.5\n2.25\n", "Yield stress\n1,5\n2,25\n"])
def test_a_single_column_is_not_split(read_content, text):
    assert read_content(text).read_numbers("yield stress").tolist() == [1.5, 2.25]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n3,\n5,6\n", "row 3, column 'y': the cell is empty"),
        ("x,y\n1,2\n\n3,nan\n5,6\n", "row 4, column 'y': 'nan' is not a finite"),
        ("x,y\n1,1_0\n3,4\n5,6\n", "row 2, column 'y'"),
        ("x,y\n1,10²\n3,4\n5,6\n", "row 2, column 'y'"),
        ("x,y\nn/a,n/a\n3,4\n5,6\n", "row 2, column 'y'"),
        ("x\ty\n1\t1,500\n2\t2,250\n", "'1,500' could mean 1.5 or 1500"),
        ("x;y\n0,5;1.500\n2;2.250\n", "'1.500' could mean 1.5 or 1500"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "4 cells in row 2.*decimals with a point"),
        ("x y z\n1 2 3\n4 5\n6 7 8\n", "2 cells in row 3"),
        ("x,y,z\n1,2,3\n4,5\n6,7,8\n", "2 cells in row 3"),
        ('y,note\n1,a\n2,"b\n3,c\n4,d\n', "quote in row 3"),
        ("y,y\n1,2\n", "columns 1 and 2"),
        ("x,z\n1,2\n", "no column 'y'"),
        ("1,2\n3,4\n", "no header"),
        ("x,y\n", "no rows"),
        ("\n", "is empty"),
        (b"x,y\n\x81\x8d,2\n", "not UTF-8"),
        ("x,y\n1,5%\n2,7\n3,9%\n", "row 3.*percentage or a fraction"),
        ("id,y\na,1\nb,2\nc,4\nTotal,9\n", r"row 5 \(Total \| 9\), which may be a total"),
        ("x,y\n1,2\n2,3\n3,5\n4,7\n5,8\n15,25\n", "row 7 .* may be a total"),
        ("id,y\na,1\nb,2\nc,6\nMean,3\nSkewness,1.5\n", "row 6 .* another statistic"),
        ("y\n1\n2\n4\nTotal\n7\n", "row 6 .* may be a total"),
        ("id,y\na,1\n#4,2\nc,4\n", "row 3 .* a comment or a label"),
        ("x,y\n1,2\n3,4\n5,6\n#N/A,#N/A\n", "row 5, column 'y'"),
        ("x,y\n1,2\n3,4\n5,6\n7,broken\n", "row 5, column 'y'"),
        ("id,y\na,1\nb,2\nc,4\nd,\n", "row 5, column 'y': the cell is empty"),
        ("y\n1\n2\n3\n<0.5\n", "row 5, column 'y'"),
    ],
)
def test_ambiguous_table_error_names_its_cause(read_content, content, message):
    with pytest.raises(SpecError, match=message):
        read_content(content).read_column("y")


def test_names_differing_in_case_stay_distinct(read_content):
    table = read_content("t,T\n1,300\n")
    assert (table.read_numbers("t")[0], table.read_numbers("T")[0]) == (1, 300)


def test_escaped_text_round_trips(read_content):
    table = read_content("'=name,y\n'-low,1\n'+high,2\n'tis,3\n")
    assert table.read_column("=name").tolist() == ["-low", "+high", "'tis"]


def test_labels_in_two_spellings_need_declared_levels(read_content):
    table = read_content("metal,y\nSteel,1\nsteel,2\ntin,3\n")
    assert table.read_labels("metal", ["steel", "tin"]).tolist() == ["steel", "steel", "tin"]
    with pytest.raises(SpecError, match=r"row 3.*'steel' may mean 'Steel'"):
        table.read_column("metal")


def test_excluded_rows_are_not_validated(read_content):
    table = read_content("x,y\n1,2\n3,broken\n5,6\n").select_rows(np.array([0, 2]))
    assert (table.read_numbers("y").tolist(), table.line_numbers.tolist()) == ([2, 6], [2, 4])


def test_a_workbook_gives_its_one_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Measured in March"])
    sheet = book.create_sheet("data")
    for row in [["Run 7"], [], [None, "x", "y"], [None, "1,5", 1.234], [None, 2, 3]]:
        sheet.append(row)
    book.save(path := tmp_path / "data.xlsx")
    table = read_table(path, "data")
    assert (table.read_numbers("x").tolist(), table.read_numbers("y").tolist()) == (
        [1.5, 2],
        [1.234, 3],
    )
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(SpecError, match="several sheets"):
        read_table(path, "data")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["T (°C)", "a×", "µm", "€"])
def test_encodings_give_the_same_names(read_content, encoding, name):
    assert read_content(f"{name},y\n1,2\n".encode(encoding)).names == (name, "y")


def test_units_row_is_not_the_header_and_skipped_rows_are_reported(run_spec, write):
    write("data.csv", "Temp (in),flow rate\nC,kg\n1,2\n2,4\n3,6\nTotal,12\n")
    outcome = run_spec(
        {
            "study": "rsm fit",
            "data": "data.csv",
            "response": "flow rate",
            "factors": ["Temp (in)"],
            "degree": 1,
        }
    )
    assert outcome["equation"].endswith("2*`Temp (in)`")
    expected = "Skipped in data.csv: row 2 (C | kg): units; row 6 (Total | 12): summary."
    assert expected in outcome.page.warnings


@pytest.mark.parametrize(
    "labels",
    ["a b c max", "poor poor average average", "a b c n", "min mean max test", "a b c all"],
)
def test_levels_named_like_statistics_are_data(read_content, labels):
    rows = [f"{label},{y}" for label, y in zip(labels.split(), [1, 4, 9, 1], strict=True)]
    assert read_content("\n".join(["case,y", *rows])).read_numbers("y").tolist() == [1, 4, 9, 1]


@pytest.fixture
def sheet():
    sheet = openpyxl.Workbook().active
    for row in [["x", "y"], [1, 2], [2, 5], [3, 6]]:
        sheet.append(row)
    return sheet


def read_sheet(sheet, directory):
    sheet.parent.save(path := directory / "data.xlsx")
    return read_table(path, "data")


def test_rows_of_aggregating_formulas_are_skipped(sheet, tmp_path):
    sheet.append(["=SUM(A2:A4)", "=SUM($B$2:$B$4)"])
    sheet.append(["spread", "=_xlfn.STDEV.S(B2:B4)"])
    sheet["D2"] = "=AVERAGE(B2:B4)"
    assert read_sheet(sheet, tmp_path).read_numbers("y").tolist() == [2, 5, 6]


def test_uncalculated_formula_is_rejected_only_where_it_is_used(sheet, tmp_path):
    sheet.append([4, "=2*A5"])
    table = read_sheet(sheet, tmp_path)
    assert table.read_numbers("x").tolist() == [1, 2, 3, 4]
    with pytest.raises(SpecError, match=r"row 5, column 'y': the formula has no calculated"):
        table.read_column("y")


def test_hidden_row_is_skipped_only_under_a_filter(sheet, tmp_path):
    sheet.row_dimensions[3].hidden = True
    with pytest.raises(SpecError, match="row 3, which is hidden"):
        read_sheet(sheet, tmp_path)
    sheet.auto_filter.ref = "A1:B4"
    sheet.auto_filter.add_filter_column(0, ["1", "3"])
    assert read_sheet(sheet, tmp_path).read_numbers("y").tolist() == [2, 6]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.text('xy12,;. \t\n"-#', max_size=30))
def test_any_text_gives_whole_columns_or_a_clear_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(text)
    try:
        table = read_table(path, "data")
        assert all(len(table.read_column(name)) == table.row_count for name in table.names)
    except SpecError as error:
        assert "any.csv" in str(error)


@pytest.mark.parametrize("marker", ["n.d.", "n/a"])
def test_missing_value_marker_is_not_a_count_row(write, marker):
    table = read_table(write("data.csv", f"t,c\n1,0.5\n3,0.7\n2,{marker}\n"), "data")
    assert table.read_numbers("t").tolist() == [1, 3, 2]
