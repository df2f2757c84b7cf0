"""Runs in a child process, because Paddle can crash and fixes its program format when it is imported."""

import json
import os
import sys
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import paddle
from paddle import inference

CPU = paddle.CPUPlace()


def locate(folder):
    """The model file, and the combined parameter file if there is one."""
    files = {path.name: path for path in Path(folder).iterdir()}
    model = next(path for name, path in files.items() if name.endswith((".pdmodel", ".json", "__model__")))
    return model, next((path for name, path in files.items() if name.endswith((".pdiparams", "__params__"))), None)


def by_predictor(folder, feeds, optimize=True):
    model, params = locate(folder)
    is_separate = model.name == "__model__" and not params
    config = inference.Config(folder) if is_separate else inference.Config(str(model), str(params or ""))
    config.switch_ir_optim(optimize)
    predictor = inference.create_predictor(config)
    for feed in feeds:
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(feed[name])
        predictor.run()
        yield [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def by_executor(folder, feeds):
    model, params = locate(folder)
    paddle.enable_static()
    with paddle.static.scope_guard(paddle.static.Scope()):
        executor = paddle.static.Executor(CPU)
        if model.suffix:
            loaded = paddle.static.load_inference_model(str(model.with_suffix("")), executor)
        else:
            names = {"model_filename": model.name, "params_filename": params and params.name}
            loaded = paddle.static.load_inference_model(folder, executor, **names)
        program, inputs, fetches = loaded
        return [executor.run(program, feed={name: feed[name] for name in inputs}, fetch_list=fetches) for feed in feeds]


def by_jit(folder, feeds):
    model, params = locate(folder)
    paddle.disable_static()
    if model.suffix:
        layer = paddle.jit.load(str(model.with_suffix("")))
    else:
        layer = paddle.jit.load(folder, **({"params_filename": params.name} if params else {}))
    layer.eval()
    for feed in feeds:
        results = layer(*map(paddle.to_tensor, feed.values()))
        yield [result.numpy() for result in (results if isinstance(results, list | tuple) else [results])]


LOADERS = {
    "predictor": by_predictor,
    "plain predictor": lambda folder, feeds: by_predictor(folder, feeds, optimize=False),
    "executor": by_executor,
    "jit": by_jit,
}


def run(folder, loader, feeds, out):
    runs = LOADERS[loader](folder, [dict(np.load(path)) for path in feeds])
    np.savez(out, *(array for results in runs for array in results))


def legacy_op(op_type, *operands, **attrs):
    block = paddle.static.default_main_program().current_block()
    result = block.create_var(dtype=operands[0].dtype)
    block.append_op(type=op_type, inputs=dict(zip("XY", operands, strict=False)), outputs={"Out": result}, attrs=attrs)
    return result


def legacy_matmul(x, y, transpose_x=False, transpose_y=False):
    return legacy_op("matmul_v2", x, y, trans_x=transpose_x, trans_y=transpose_y)


# Paddle 3 has these functions only for PIR.
LEGACY_TYPES = {name: name for name in ("tanh", "exp", "floor", "round", "sin", "sqrt", "atan")}
LEGACY_TYPES |= {"multiply": "elementwise_mul", "maximum": "elementwise_max"}
LEGACY = {name: partial(legacy_op, op_type) for name, op_type in LEGACY_TYPES.items()} | {"matmul": legacy_matmul}


def overwritten(value, *readers):
    """The readers, and the value after it was given other contents."""
    assign = paddle._C_ops.assign_out_ if paddle.framework.in_pir_mode() else paddle.assign
    return *readers, assign(paddle.scale(value, 3.0, 1.0), value)


def second_result(value, slot):
    if paddle.framework.in_pir_mode():
        return value.get_defining_op().result(1)
    return value.block.var(value.op.output(slot)[0])


def with_attrs(value, **attrs):
    """For ProgramDesc: what the op that makes `value` could not be given by Paddle's own functions."""
    for name, setting in attrs.items():
        value.op._set_attr(name, setting)
    return value


def affine_channel(x, scale, bias):
    result = x.block.create_var(dtype=x.dtype)
    inputs = {"X": x, "Scale": scale, "Bias": bias}
    x.block.append_op(type="affine_channel", inputs=inputs, outputs={"Out": result}, attrs={"data_layout": "NCHW"})
    return result


def inside(branch):
    """The result of `branch`, computed in a block of its own."""
    always = paddle.full([1], True, "bool")
    if paddle.framework.in_pir_mode():
        return paddle.static.nn.cond(always, branch, partial(paddle.zeros, [1] * branch().ndim))
    with paddle.static.nn.control_flow.ConditionalBlock([always], is_scalar_condition=True).block():
        result = branch()
        outer = always.block.create_var(dtype=result.dtype, shape=result.shape)
        paddle.assign(result, outer)
    return outer


HELPERS = {each.__name__: each for each in (overwritten, second_result, with_attrs, affine_channel, inside)}


def build(folder, expression, shape):
    """Save the model that `expression` makes of the input `x`."""
    paddle.enable_static()
    random = np.random.default_rng(0)

    def c(numbers, dtype="float32"):
        array = np.array(numbers, dtype)
        return paddle.static.create_parameter(
            array.shape, dtype, default_initializer=paddle.nn.initializer.Assign(array)
        )

    def w(*sizes):
        return c(random.uniform(0.5, 1.5, sizes) * random.choice([-1, 1], sizes))

    def bn(x, channels, **options):
        variance = c(random.uniform(0.5, 1.5, channels))
        return paddle.nn.functional.batch_norm(x, w(channels), variance, w(channels), w(channels), **options)

    main, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.scope_guard(paddle.static.Scope()), paddle.static.program_guard(main, startup):
        x = paddle.static.data("x", shape)
        names = vars(paddle) | HELPERS | {"F": paddle.nn.functional, "x": x, "c": c, "w": w, "bn": bn, "paddle": paddle}
        results = eval(expression, names | ({} if paddle.framework.in_pir_mode() else LEGACY))
        executor = paddle.static.Executor(CPU)
        executor.run(startup)
        outputs = list(results) if isinstance(results, tuple) else [results]
        paddle.static.save_inference_model(f"{folder}/model", [x], outputs, executor, program=main)


def serve():
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    for line in sys.stdin:
        task, *arguments = json.loads(line)
        try:
            {"start": paddle.enable_static, "run": run, "build": build}[task](*arguments)
            print(json.dumps(""), file=replies)
        except Exception:
            print(json.dumps(traceback.format_exc()), file=replies)


if __name__ == "__main__":
    serve()
