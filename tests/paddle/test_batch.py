import numpy as np
import pytest

import progopt
from progopt.optimizers.errors import UsageError
from tests.paddle.support import FIXTURES, FORMATS, assert_close, export, noise

# B stands for the batch, so the same text gives the source and the right answer. `x` is [B,4,2,2].
OPENS = {
    "layers": "F.softmax(F.conv2d(bn(x, 4), w(3, 4, 1, 1)).reshape([B, 12]) @ w(12, 5) + w(5))",
    "heads": "(x.reshape([B * 2, 2, 4]) @ x.reshape([B * 2, 4, 2])).reshape([B, 8]).mean(1, keepdim=True)",
    "token": "concat([w(1, 1, 4).expand([B, 1, 4]), x.flatten(2), zeros([B, 1, 4])], 1)[:B, 1:] * 2",
    "parts": "stack(split(x, 2, 1), 1).transpose([0, 2, 1, 3, 4]).unsqueeze(1).expand([B, 3, 2, 2, 2, 2])",
    "sizes": "x.reshape([shape(x)[0], -1]).reshape([B, 2, 8])",
}
REFUSED = {
    "softmax": "F.softmax(x, 0)",
    "mean": "x - x.mean(0)",
    "matmul": "x.flatten(1) @ x.flatten(1).transpose([1, 0])",
    "concat": "concat([x, x])",
}


def build(paddle, format, folder, expression, size):
    return paddle.build(format, folder, expression.replace("B", str(size)), [size, 4, 2, 2])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("size", "batch"), [(1, "n"), (2, 3)])
@pytest.mark.parametrize("expression", OPENS.values(), ids=list(OPENS))
def test_the_result_is_the_model_of_that_batch(paddle, tmp_path, format, expression, size, batch):
    program, _ = export(build(paddle, format, tmp_path / "old", expression, size), tmp_path / "new", batch=batch)
    ports = [*program.dialect.inputs(program), *program.dialect.outputs(program)]
    assert {value.shape[0] for _, value in ports} == {-1 if batch == "n" else 3}
    feeds = [noise([3, 4, 2, 2], 0)]
    expected = paddle.run(build(paddle, format, tmp_path / "wanted", expression, 3), feeds)
    for loader in ("executor", "predictor"):
        assert_close(paddle.run(tmp_path / "new", feeds, loader), expected)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("op", REFUSED)
def test_a_refusal_names_the_op(paddle, tmp_path, format, op):
    with pytest.raises(UsageError, match=rf"cannot open the batch: \S*{op}.* rows would be mixed"):
        export(build(paddle, format, tmp_path / "old", REFUSED[op], 1), tmp_path / "new", batch="n")


@pytest.mark.parametrize("format", FORMATS)
def test_a_batch_that_only_seems_open_is_reported_and_opened(paddle, tmp_path, format):
    source = paddle.build(format, tmp_path / "old", "x.reshape([1, 16]) * 2", [-1, 4, 2, 2])
    [warning] = export(source, tmp_path / "plain")[0].warnings
    assert "runs only if it is 1" in warning
    export(source, tmp_path / "new", batch="n")
    feed = noise([3, 4, 2, 2], 0)
    assert_close(paddle.run(tmp_path / "new", [feed]), [feed["x"].reshape(3, 16) * np.float32(2)])


@pytest.mark.parametrize("case", ["pd26_conv_bn_dropout", "pir33_conv_bn_dropout"])
def test_a_pinned_model_is_opened_and_verified(paddle, tmp_path, case):
    program = progopt.load(FIXTURES / case)
    [(name, value)] = program.dialect.inputs(program)
    export(FIXTURES / case, tmp_path / "old", input_shape={name: [1, *(8 if n < 0 else n for n in value.shape[1:])]})
    report = progopt.export(tmp_path / "old", f"{tmp_path}/new/", batch="n", verify=True)
    assert any("[2," in each or "[3," in each for each in report.verification.input_sets)
