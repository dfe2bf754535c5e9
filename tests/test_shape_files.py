"""Shape files, as people save them."""

import pytest

from cutlass_ops.cli.layer import Layer
from cutlass_ops.cli.shape import Shape
from cutlass_ops.cli.shape_file import read_shapes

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
    "Windows-1252": "Gr\xf6\xdfe;m;n;k\na;1760;16;512\nb;35;8457;2048\n".encode("cp1252"),
    "upper case and reordered": 'K, Note, "M", N\n512,"a, b",1760,16\n2048,,35,8457\n',
    "title and blank rows": "sep=;\nOur shapes, v2;;\n;;\n\nm;n;k\n1760;16;512\n;;\n# slow one\n35;8457;2048\n\n",
    "total": "set,m,n,k\na,1760,16,512\nb,35,8457,2048\nTotal,1795,8473,2560\n",
    "exponents": "m,n,k\n1.760E+03,1.600E+01,512\n35,8457,2048\n",
    "repeated header": "m,n,k\n1760,16,512\nM,N,K\n35,8457,2048\n",
    "spreadsheet numbers": "m;n;k;\n1 760;16,0;512.00;\n35;8'457;2\u00a0048;\n",
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_the_same_shapes_however_saved(read, content):
    assert read(content) == EXPECTED


def test_blas_flags_mean_a_column_major_product(read):
    shapes = read("set,m,n,k,a_t,b_t\nx,10,20,30,0,0\nx,10,20,30,1,0\nx,10,20,30,N,TRUE\n")
    assert shapes == [Shape(20, 10, 30), Shape(20, 10, 30, b_layout="column"), Shape(20, 10, 30, a_layout="column")]


def test_layouts_and_batches(read):
    assert read("m,n,k,B layout,Batch\n10,20,30,Column,4\n") == [Shape(10, 20, 30, b_layout="column", batch=4)]


def test_convolutions(read):
    header = "w,h,c,n,k,filter_w,filter_h,Padding,stride_w,stride_h,groups\n"
    assert read(header + "70,16,6,4,32,20,5,0,2,3,2\n") == [Layer(4, (16, 70), 6, 32, (5, 20), (3, 2), groups=2)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no line is a header"),
        ("1,2,3\n", "no line is a header"),
        ("m,n\n1,2\n", "no line is a header with the columns m, n and k"),
        ("m,n,k\n", "line 1: there are no shapes"),
        ("m,n,k,M\n1,2,3,4\n", "line 1: the column m appears twice"),
        ("m,n,k,a_t,a_layout\n", "line 1: use either"),
        ("m,n,k\n1,2,3\n\n4,x,6\n", "line 4: n is 'x', and must be a positive whole number"),
        ("m,n,k\n1.76E+03,2,3\n", "line 2: m is '1.76E.03', which may have been rounded"),
        ("m,n,k\n#DIV/0!,2,3\n", "line 2: m is '#DIV/0!'"),
        ("m,n,k\n1,2\n", "line 2: k is empty"),
        ("m,n,k\n1,0,3\n", "line 2: n is '0'"),
        ("m,n,k\n1,-2,3\n", "line 2: n is '-2'"),
        ("m,n,k\n1,2.5,3\n", "line 2: n is '2.5'"),
        ("m;n;k\n24.000;2;3\n", "line 2: m is '24.000', which is ambiguous"),
        ("m,n,k\n24,000,2,3\n", "line 2: it has 4 cells, and the header has 3"),
        ("m,n,k,a_t\n1,2,3,2\n", "line 2: a_t is '2', and must be 0 or 1"),
        ("n,c,h,w,k,filter_h,filter_w\n1,3,4,4,8,5,5\n", "line 2: x has the spatial size .4, 4."),
        ("n,c,h,w,k,filter_h,filter_w,groups\n1,3,4,4,8,1,1,2\n", "line 2: 3 and 8 channels do not both divide"),
        (b"PK\x03\x04rest of a workbook", "save it as CSV"),
    ],
)
def test_refusals_name_the_line_and_the_cause(read, content, message):
    with pytest.raises(ValueError, match=f"shapes.csv.*{message}"):
        read(content)
