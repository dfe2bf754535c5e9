"""Shape files, as people save them."""

import pytest

from cutlass_ops.benchmarks.layer import Layer
from cutlass_ops.benchmarks.shape import Shape
from cutlass_ops.benchmarks.shape_file import read_shapes

EXPECTED = [Shape(1760, 16, 512), Shape(35, 8457, 2048)]


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "shapes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_shapes(path)

    return read


SAVED_AS = {
    "plain": "m,n,k\n1760,16,512\n35,8457,2048\n",
    "semicolons": "m;n;k\n1760;16;512\n35;8457;2048",
    "tabs": "m\tn\tk\n1760\t16\t512\n35\t8457\t2048\n",
    "aligned with spaces": "   m     n     k\n1760    16   512\n  35  8457  2048\n",
    "byte-order mark and CRLF": "\ufeffm,n,k\r\n1760,16,512\r\n35,8457,2048\r\n",
    "CR": "m,n,k\r1760,16,512\r35,8457,2048\r",
    "UTF-16": "m\tn\tk\r\n1760\t16\t512\r\n35\t8457\t2048\r\n".encode("utf-16"),
    "UTF-16, big-endian": "\ufeffm;n;k\n1\xa0760;16;512\n35;8457;2048\n".encode("utf-16-be"),
    "bytes that Windows-1252 lacks": b"note;m;n;k\n\x81\x8d;1\xa0760;16;512\n;35;8457;2048\n",
    "Windows-1252": "Gr\xf6\xdfe;m;n;k\na;1760;16;512\nb;35;8457;2048\n".encode("cp1252"),
    "UTF-8 that looks like Windows-1252": "note;m;n;k\n\u20ac;1\xa0760;16;512\n\u20ac;35;8457;2048\n",
    "Windows-1252 in numbers": "m;n;k\n1\xa0760;16;512\n35;8\u2019457;2048\n".encode("cp1252"),
    "notes in another encoding": "note,m,n,k\n\u5c64\u3001,1760,16,512\n,35,8457,2048\n".encode("shift-jis"),
    "notes of two lines": 'a,m,n,k,b\n"one\ntwo",1760,16,512,"1,\n""2"""\n3" tall,35,8457,2048,"big" one\n',
    "upper case and reordered": 'K, Note, "M", N\n512,"a, b",1760,16\n2048,,35,8457\n',
    "title and blank rows": "sep=;\nOur shapes, v2;;\n;;\n\nm;n;k\n1760;16;512\n;;\n# slow one\n35;8457;2048\n\n",
    "total": "set,m,n,k\na,1760,16,512\nb,35,8457,2048\nTotal,1795,8473,2560\n",
    "exponents": "m,n,k\n1.760E+03,1.600E+01,512\n35,8457,2048\n",
    "repeated header": "m,n,k\n1760,16,512\nM,N,K\n35,8457,2048\n",
    "spreadsheet numbers": "m;n;k;\n1 760;16,0;512.00;\n35;8'457;2\u00a0048;\n",
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_the_same_shapes_however_saved(read, caplog, content):
    assert read(content) == EXPECTED
    assert not caplog.records


@pytest.mark.parametrize("name", ["sum", "Sum", "average", "total"])
def test_a_layer_named_like_a_total_is_a_row(read, capsys, name):
    shapes = read(f"name,m,n,k\n{name},1,2,3\nfc,10,20,30\n{name},4,5,6\n")
    assert shapes == [Shape(1, 2, 3), Shape(10, 20, 30), Shape(4, 5, 6)]
    assert "skipped" not in capsys.readouterr().err


def test_a_layer_named_sum_may_repeat_the_one_before(read):
    assert read("name,m,n,k\nfc,1,2,3\nsum,1,2,3\n") == [Shape(1, 2, 3)] * 2


def test_every_skipped_row_is_named(read, capsys):
    rows = {
        "Our shapes \x1b[2J": "a row above the header",
        "set,m,n,k": None,
        "a,2,4,6": None,
        "# b,1,1,1": "a comment",
        "c,5,6,8": None,
        "Subtotal,7,10,14": "a total",
        "": None,
        "SET,M,N,K": "a repeated header",
        "d,1,2,4": None,
        "Subtotal,1,2,4": "a total",
        "Sum:,8,12,18": "a total",
        "Average,3,4,6": "a total",
        "Total,,,18": "a total",
    }
    assert read("\n".join(rows)) == [Shape(2, 4, 6), Shape(5, 6, 8), Shape(1, 2, 4)]
    output, errors = capsys.readouterr()
    expected = [f"{line}: skipped {why}: {row!r}" for line, (row, why) in enumerate(rows.items(), 1) if why]
    assert [note.partition(", line ")[2] for note in errors.splitlines() if ": skipped" in note] == expected
    assert output == ""


@pytest.mark.parametrize(
    ("content", "ignored"),
    [
        ("m,n,k,batch_size,Trans A\n1,2,3,4,1\n", "columns 'batch_size', 'Trans A' (products have m, n, k, batch, a_"),
        ("m,n,k,groups\n1,2,3,4\n", "column 'groups' ("),
        ("m,n,k,,\n1,2,3,,4\n", "column number 5 ("),
        ("n,c,h,w,k,filter_h,filter_w,batch\n1,1,1,1,1,1,1,8\n", "column 'batch' (convolutions have n, c, h"),
        ("n,c,h,w,k,filter_h,filter_w,pad,pad_h,pad_w\n1,1,1,1,1,1,1,3,0,0\n", "column 'pad' ("),
    ],
)
def test_every_ignored_column_is_named(read, capsys, content, ignored):
    assert len(read(content)) == 1
    assert f"shapes.csv, line 1: ignored the {ignored}" in capsys.readouterr().err


def test_a_file_that_is_read_whole_gets_no_note(read, capsys):
    assert read("m,n,k,Batch,\n\n1,2,3,4,\n,,,,\n") == [Shape(1, 2, 3, batch=4)]
    assert capsys.readouterr() == ("", "")


def test_blas_flags_mean_a_column_major_product(read):
    shapes = read("set,m,n,k,a_t,b_t\nx,10,20,30,0,0\nx,10,20,30,1,0\nx,10,20,30,N,TRUE\n")
    assert shapes == [Shape(20, 10, 30), Shape(20, 10, 30, b_layout="column"), Shape(20, 10, 30, a_layout="column")]


def test_an_exponent_needs_no_decimal_point(read):
    assert read("m,n,k\n8E+00,8e0,8.E+00\n") == [Shape(8, 8, 8)]


def test_the_note_on_ignored_columns_is_cut_short(read, capsys):
    read("m,n,k" + ",note" * 5000 + "\n1,2,3\n")
    assert "'note', and 4980 more (products" in capsys.readouterr().err


def test_layouts_and_batches(read):
    assert read("m,n,k,B layout,Batch\n10,20,30,Column,4\n") == [Shape(10, 20, 30, b_layout="column", batch=4)]


def test_convolutions(read):
    header = "w,h,c,n,k,filter_w,filter_h,Padding,stride_w,stride_h,groups\n"
    assert read(header + "70,16,6,4,32,20,5,0,2,3,2\n") == [Layer(4, (16, 70), 6, 32, (5, 20), (3, 2), groups=2)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n", "no line is a header"),
        ("1,2,3\n", "no line is a header"),
        ("m,n\n1,2\n", "no line is a header with the columns m, n and k"),
        ("m,n,k\n", "line 1: there are no shapes"),
        ("m,n,k,M\n1,2,3,4\n", "line 1: the column m appears twice"),
        ("m,n,k,a_t,a_layout\n", "line 1: use either"),
        ("m,n,k\n1,2,3\n\n4,x,6\n", "line 4: n is 'x', and must be a positive whole number"),
        ("m,n,k\n1.76E+03,2,3\n", "line 2: m is '1.76E.03', which may have been rounded"),
        ("m,n,k\n8E+03,2,3\n", "line 2: m is '8E.03', which may have been rounded"),
        ("m,n,k\n1,2,3\n1,3000000000,3\n", "line 3: .*an axis may have at most"),
        ("n,c,h,w,k,filter_h,filter_w\n1,1,40000,40000,1,1,1\n", "line 2: .*pixels"),
        pytest.param(f"m,n,k\n1,2,{'9' * 5000}\n", r"line 2: k is '9{60}\.\.\.', which is too long", id="long size"),
        pytest.param(f"m,n,k,a_t\n1,2,3,{'x' * 5000}\n", r"line 2: a_t is 'x{60}\.\.\.', and", id="long flag"),
        ("m,n,k\n#DIV/0!,2,3\n", "line 2: m is '#DIV/0!'"),
        ("m,n,k\n1,2\n", "line 2: k is empty"),
        ("m,n,k\n1,0,3\n", "line 2: n is '0'"),
        ("m,n,k\n1,-2,3\n", "line 2: n is '-2'"),
        ("m,n,k\n1,2.5,3\n", "line 2: n is '2.5'"),
        ("m;n;k\n24.000;2;3\n", "line 2: m is '24.000', which is ambiguous"),
        ("m,n,k\n24,000,2,3\n", "line 2: it has 4 cells, and the header has 3"),
        ('m,n,k,note\n1,2,3,"open\n4,5,6,x\n7,8,9,y\n', "line 2: a quote is not closed"),
        ('m,n,k,note\n1,2,3,"open\n4,5,6,"closed"\n7,8,9,y\n', "line 2: a quote is not closed"),
        ('m,n,k,note\n1,2,3,x\n4,5,6,"\n7,8,9,"\n', "line 3: a quote is not closed until line 4"),
        ('m,n,k\n1,2,3\n# these, "slow\n4,5,6\n', "line 3: a quote is not closed"),
        ('m,n,k,"note\n1,2,3,"x"\n4,5,6,y\n', "line 1: a quote is not closed"),
        pytest.param(
            'm,n,k,note\n1,2,3,"\n' + "4,5,6,x\n" * 20000, "line 2 starts a cell .*close its quote", id="long"
        ),
        ("m,n,k,a_t\n1,2,3,2\n", "line 2: a_t is '2', and must be 0 or 1"),
        ("n,c,h,w,k,filter_h,filter_w\n1,3,4,4,8,5,5\n", "line 2: x has the spatial size .4, 4."),
        ("n,c,h,w,k,filter_h,filter_w,groups\n1,3,4,4,8,1,1,2\n", "line 2: 3 and 8 channels do not both divide"),
        (b"PK\x03\x04rest of a workbook", "save it as CSV"),
    ],
)
def test_refusals_name_the_line_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=f"shapes.csv.*{message}"):
        read(content)
