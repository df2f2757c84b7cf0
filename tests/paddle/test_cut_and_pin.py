import numpy as np
import pytest

import progopt
from progopt.exporter.options.fields import Options
from progopt.exporter.transform import adapt
from tests.paddle.support import (
    FIXTURES,
    FORMATS,
    assert_close,
    assert_settled,
    export,
    first,
    noise,
    samples,
    types,
)

LOADERS = ("predictor", "executor", "jit")


def interface(folder):
    program = progopt.load(folder)
    sides = program.dialect.inputs(program), program.dialect.outputs(program)
    return [[(name, value.shape) for name, value in side] for side in sides]


def weights(folder):
    return {name: value.data.array() for name, value in progopt.load(folder).blocks[0].vars.items() if value.data}


@pytest.mark.parametrize("case", ["pd26_train_adam", "pir33_train_adam"])
def test_a_program_without_outputs_is_refused_with_advice(case, tmp_path):
    with pytest.raises(progopt.ModelError, match=r"(?s)no outputs.*--outputs"):
        export(FIXTURES / case, tmp_path)


@pytest.mark.parametrize("inputs", [["x"], []])
@pytest.mark.parametrize(
    ("case", "output", "name"),
    [("pd26_train_adam", "linear_3.tmp_1", "linear_3.tmp_1"), ("pir33_train_adam", "%29", "fetch_name_0")],
)
def test_training_becomes_inference(case, output, name, inputs, paddle, tmp_path):
    out = tmp_path / "out"
    program, _ = export(FIXTURES / case, out, inputs=inputs, outputs=[output], normalize_only=True)
    assert interface(out) == [[("x", (-1, 4))], [(name, (-1, 1))]]
    assert not any("grad" in op_type or "adam" in op_type for op_type in types(program))
    assert_settled(out)
    w = weights(out)
    assert sorted(w) == ["linear_0.b_0", "linear_0.w_0", "linear_1.b_0", "linear_1.w_0"]
    feed = noise([-1, 4], 3)
    expected = np.maximum(feed["x"] @ w["linear_1.w_0"] + w["linear_1.b_0"], 0) @ w["linear_0.w_0"] + w["linear_0.b_0"]
    for loader in LOADERS:
        assert_close(paddle.run(out, [feed], loader), [expected])


@pytest.mark.parametrize(
    ("case", "outputs"),
    [("pd26_train_adam", ["mean_0.tmp_0", "lr_percent.tmp_0"]), ("pir33_train_adam", ["%33", "%35"])],
)
def test_the_loss_no_longer_falls(case, outputs, paddle, tmp_path):
    export(FIXTURES / case, tmp_path, inputs=["x", "y"], outputs=outputs)
    feeds, expected = samples(case)
    for loader in LOADERS:
        assert_close(paddle.run(tmp_path, feeds * 2, loader), expected * 2)


@pytest.mark.parametrize(
    ("case", "middle", "name"),
    [("pd26_mlp_jit", "relu_0.tmp_0", "relu_0.tmp_0"), ("pir33_mlp_jit", "%8", "feed_name_0")],
)
def test_the_two_halves_of_a_cut_make_the_whole(case, middle, name, paddle, tmp_path):
    export(FIXTURES / case, tmp_path / "head", outputs=[middle])
    export(FIXTURES / case, tmp_path / "tail", inputs=[middle])
    assert interface(tmp_path / "tail")[0] == [(name, (-1, 8))]
    feeds, expected = samples(case)
    for loader in LOADERS:
        hidden = paddle.run(tmp_path / "head", feeds, loader)
        assert_close(paddle.run(tmp_path / "tail", [{name: each} for each in hidden], loader), expected)


@pytest.mark.parametrize(
    "case",
    [
        *("pd18_while_inplace", "pd26_inplace_copy", "pd26_cond", "pd26_while_nested", "pd26_cumsum", "pd26_auc"),
        *("pir33_inplace_copy", "pir33_while_nested", "pir33_if_jit", "derived_load_var_empty"),
    ],
)
def test_a_cut_at_the_outputs_keeps_every_write_that_they_need(case, paddle, tmp_path):
    source = progopt.load(FIXTURES / case)
    export(FIXTURES / case, tmp_path, outputs=[name for name, _ in source.dialect.outputs(source)])
    feeds, expected = samples(case)
    assert_close(paddle.run(tmp_path, feeds), expected)


@pytest.mark.parametrize("case", ["pd26_conv_bn_dropout", "pir33_conv_bn_dropout"])
def test_a_cut_of_a_training_program_switches_to_inference(case, paddle, tmp_path):
    program = progopt.load(FIXTURES / case)
    fetch = program.blocks[0].ops[-1]
    program.blocks[0].remove_op(fetch)
    for op in program.walk():
        op.attrs |= {name: False for name in ("is_test", "use_global_stats") if name in op.attrs}
    progopt.save(program, f"{tmp_path}/in/")
    export(tmp_path / "in", tmp_path / "out", outputs=[fetch.inputs[0].name])
    feeds, expected = samples(case)
    assert_close(paddle.run(tmp_path / "out", feeds), expected)


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        ("pd26_train_adam", {"inputs": ["x"], "outputs": ["mean_0.tmp_0"]}, "need 'y', which the cut leaves unfed"),
        ("pir33_train_adam", {"inputs": ["x"], "outputs": ["%33"]}, "need 'y', which the cut leaves unfed"),
        ("pd26_train_adam", {"inputs": ["x"]}, "Name them with --outputs"),
        ("pd26_mlp_jit", {"outputs": ["relu_0.tmp0"]}, "Did you mean 'relu_0.tmp_0'"),
        ("pd26_while_jit", {"inputs": ["tmp_0"]}, "written more than once"),
        ("pir33_lists_nonfinite", {"outputs": ["%3"]}, "not a tensor"),
        ("pd26_mlp_jit", {"input_shape": {"xx": [1, 4]}}, "Did you mean 'x'"),
        ("pd26_mlp_jit", {"dim": {"batch": 1}}, r"does not name its dims.*--input-shape.*x:\[-1, 4\]"),
        ("pd26_mlp_jit", {"input_shape": {"x": [1, 5]}}, "matmul_v2 that writes .* cannot take it.* 5 and 4"),
        ("pir33_mlp_jit", {"input_shape": {"x": [1, 5]}}, "1.matmul that writes .* cannot take it.* 5 and 4"),
        ("pd26_mlp_jit", {"input_shape": {"x": [1, 2, 4]}}, "matmul_v2.*needs rank 2, not 3"),
        ("pir33_conv_bn_dropout", {"input_shape": {"image": [3, 8, 8]}}, "1.conv2d .* cannot take it.*rank 4"),
        ("pd26_conv_bn_dropout", {"input_shape": {"image": [1, 3, 9, 9]}}, "only a size of -1 can be chosen"),
    ],
)
def test_a_wrong_request_is_refused(case, options, message, tmp_path):
    with pytest.raises(progopt.UsageError, match=f"(?s){message}"):
        export(FIXTURES / case, tmp_path, **options)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("expression", "good", "bad", "culprit"),
    [
        ("F.conv2d(x, w(2, 3, 5, 5))", [1, 3, 5, 6], [1, 3, 3, 6], "conv2d"),
        ("F.max_pool2d(x, 2, ceil_mode=True).reshape([-1, 12])", [1, 3, 3, 4], [1, 3, 5, 5], "reshape"),
        (
            "x + F.interpolate(F.conv2d(x, w(3, 3, 1, 1), stride=2), None, 2)",
            [1, 3, 4, 6],
            [1, 3, 5, 6],
            "add",
        ),
        (
            "concat([x, F.conv2d_transpose(x[:, :, :2], w(3, 1, 2, 1), stride=[2, 1])], 1)",
            [2, 3, 4, 1],
            [2, 3, 5, 1],
            "concat",
        ),
    ],
)
def test_a_size_that_paddle_cannot_run_is_refused(format, expression, good, bad, culprit, paddle, tmp_path):
    source = paddle.build(format, tmp_path / "source", expression, [-1, 3, -1, -1])
    export(source, tmp_path / "out", input_shape={"x": good})
    (expected,) = paddle.run(source, [noise(good, 0)])
    assert_close(paddle.run(tmp_path / "out", [noise(good, 0)]), [expected])
    assert interface(tmp_path / "out")[1][0][1] == expected.shape
    with pytest.raises(progopt.UsageError, match=f"{culprit}.* cannot take it"):
        export(source, tmp_path / "bad", input_shape={"x": bad})
    with pytest.raises(AssertionError, match="in by_executor"):
        paddle.run(source, [noise(bad, 0)])


@pytest.mark.parametrize(
    "case",
    [
        *(f"{prefix}_{kind}" for prefix in ("pd26", "pir33") for kind in ("transformer", "while_nested", "if_jit")),
        *("pir33_lists_nonfinite", "pir33_while_jit", "pir33_cond"),
    ],
)
def test_a_pinned_model_runs_with_and_without_optimization(case, paddle, tmp_path):
    feeds, _ = samples(case)
    sizes = {name: array.shape for name, array in feeds[0].items()}
    export(FIXTURES / case, tmp_path / "out", input_shape=sizes)
    assert dict(interface(tmp_path / "out")[0]) == sizes
    assert_settled(tmp_path / "out")
    program = progopt.load(FIXTURES / case)
    adapt(program, Options(input_shape=sizes))
    progopt.save(program, f"{tmp_path}/adapted/")
    expected = paddle.run(FIXTURES / case, feeds[:1])
    for folder in ("out", "adapted"):
        assert_close(paddle.run(tmp_path / folder, feeds[:1], "predictor"), expected)
    assert_close(paddle.run(tmp_path / "out", feeds[:1], "jit"), expected)


@pytest.mark.parametrize("format", FORMATS)
def test_pinning_folds_the_sizes(format, paddle, tmp_path):
    expression = "x.reshape([shape(x)[1], shape(x)[0], 6]) * shape(x)[1].astype('float32')"
    source = paddle.build(format, tmp_path / "source", expression, [-1, -1, 6])
    program, _ = export(source, tmp_path / "out", input_shape={"x": [2, 3, 6]})
    assert not any(op.kind in ("shape", "slice") for op in program.walk())
    assert first(program, program.dialect.fetch_type).inputs[0].shape == (3, 2, 6)
    feeds = [noise([2, 3, 6], 0)]
    assert_close(paddle.run(tmp_path / "out", feeds, "predictor"), paddle.run(source, feeds))


def test_the_result_of_a_fetch_stands_for_what_it_fetches(tmp_path):
    [fetch] = [op for op in progopt.load(FIXTURES / "pir33_mlp_jit").walk() if op.type == "1.fetch"]
    export(FIXTURES / "pir33_mlp_jit", tmp_path, outputs=[fetch.output.name])
    assert interface(tmp_path) == interface(FIXTURES / "pir33_mlp_jit")
