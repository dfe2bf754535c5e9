"""A new op takes one source file and its export, and then has gradients, autocast, tracing, Dask and `explain`."""

import shutil

from support.processes import ROOT, finish, start

_USE = """
import dask.array, numpy as np, torch
from torch.fx.experimental.proxy_tensor import make_fx
import cutlass_ops as co

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
for autocasts in [False] * 4 + [True] * 4:  # the later calls of each are bound
    given = [torch.randint(-3, 4, shape, device=device).float().requires_grad_() for shape in ((6, 8), (5, 8), (5,))]
    grad = torch.randint(-3, 4, (6, 5), device=device)
    with torch.autocast(device, torch.bfloat16, enabled=autocasts):
        result = co.linear(*given)
    assert result.dtype == (torch.bfloat16 if autocasts else torch.float32)
    exact = torch.nn.functional.linear(*(own.double() for own in given))
    ours, theirs = ([y, *torch.autograd.grad(y, given, grad.to(y.dtype))] for y in (result, exact))
    assert [own.tolist() for own in ours] == [own.tolist() for own in theirs]

tensors = [own.detach() for own in given]
assert "cutlass_ops.linear" in make_fx(lambda x, w, bias: co.linear(x, w, bias))(*tensors).code

x, w, bias = (own.cpu().numpy() for own in tensors)
for chunks in ((2, 8), (4, 3)):  # the second cuts the sum
    lazy = co.linear(dask.array.from_array(x, chunks), w, bias)
    assert isinstance(lazy, dask.array.Array)
    np.testing.assert_array_equal(lazy.compute(), x @ w.T + bias)
assert co.explain(co.linear, x, w).launches
print(co.__file__)
"""


def test_an_op_takes_one_file_and_its_export(tmp_path):
    package = shutil.copytree(ROOT / "cutlass_ops", tmp_path / "cutlass_ops")
    shutil.copy(ROOT / "tests/support/linear_op.py", package / "ops/linear.py")
    exports, anchor = package / "__init__.py", "from .ops.gemm import gemm\n"
    exports.write_text(exports.read_text().replace(anchor, anchor + "from .ops.linear import linear\n"))
    assert str(exports) in finish(start("-c", _USE, cwd=tmp_path), seconds=300)[0]
