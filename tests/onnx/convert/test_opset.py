# ruff: noqa: E501  Each row of a table is one case.
import itertools

import numpy as np
import onnx
import pytest
from onnx import defs

import progopt
from progopt.optimizers.errors import UsageError
from progopt.optimizers.ir.files import FileTensor
from progopt.optimizers.onnx.convert.downgrades import DOWNGRADES
from progopt.optimizers.onnx.convert.signatures import newest_runtime_opset, runtime_lacks
from progopt.optimizers.onnx.convert.upgrades import OBSOLETE_ATTRIBUTES, UPGRADES
from tests.onnx.convert.support import convert
from tests.onnx.harness import assert_same_outputs, assert_valid, op_types, parse, session

IMAGE = "float[N,2,4,6] x"
SCALES = "float[4] s = {1, 1, 1.5, 2.5}"
MIXED_SCALES = "float[4] s = {1, 1, 0.7, 2.5}"
ROIS = "float[1,4] r = {0.5, 0.5, 3, 2}, int64[1] b = {0}"
SCATTERED = "int64[1,2] i = {1, 0}, float[1,2] u = {7, 8}"

# The source's opset, inputs, constants and nodes, and the opsets that it is taken to.
CONVERSIONS = {
    "softmax on the last axis":   (11, "float[N,M] x", "", "y = Softmax(x)", (7, 13)),
    "softmax on several axes":    (11, "float[N,M,K] x", "", "y = Softmax(x)", (13, 14, 23)),
    "softmax on fixed axes":      (11, IMAGE, "", "y = Softmax<axis=2>(x)", (13, 23)),
    "softmax on all axes":        (11, "float[2,3] x", "", "y = Softmax<axis=0>(x)", (13,)),
    "softmax before ones":        (11, "float[N,5,1,1] x", "", "y = Softmax(x)", (13,)),
    "softmax of unknown rank":    (11, "float[N,M,K] x", "", "t = Squeeze(x) y = Softmax<axis=0>(t)", (14,)),
    "log softmax":                (11, "float[N,M,K] x", "", "y = LogSoftmax(x)", (13, 14)),
    "hardmax":                    (11, IMAGE, "", "y = Hardmax(x)", (13,)),
    "softmax on an inner axis":   (13, IMAGE, "", "y = Softmax<axis=1>(x)", (7, 12)),
    "softmax's new default":      (13, IMAGE, "", "y = Softmax(x)", (7, 12)),
    "clip":                       (7, IMAGE, "", "y = Clip<min=0.0, max=1.5>(x)", (11, 23)),
    "clip from above":            (7, IMAGE, "", "y = Clip<max=0.5>(x)", (11,)),
    "clip by inputs":             (13, IMAGE, "float m = {0.5}", "y = Clip(x, , m)", (7,)),
    "clip with crossed bounds":   (13, "float[2,3] x", "float a = {2}, float b = {1}", "y = Clip(x, a, b)", (7,)),
    "swish":                      (24, IMAGE, "", "y = Swish<alpha=2.0>(x)", (25,)),
    "pad":                        (7, "float[N,3] x", "", "y = Pad<pads=[0,1,0,2], value=1.5>(x)", (11, 23)),
    "pad some axes":              (18, "float[N,3] x", "int64[2] p = {1, 2}, int64[1] a = {-1}", "y = Pad(x, p, , a)", (7, 17)),
    "slice":                      (9, IMAGE, "", "y = Slice<starts=[1], ends=[-1], axes=[3]>(x)", (10, 23)),
    "slice by inputs":            (13, IMAGE, "int64[1] s = {1}, int64[1] e = {3}, int64[1] a = {-1}", "y = Slice(x, s, e, a)", (7, 10)),
    "top k":                      (9, "float[2,5] x", "", "t, y = TopK<k=1>(x)", (10, 23)),
    "upsample":                   (7, IMAGE, "", "y = Upsample<scales=[1.0, 1.0, 1.5, 2.5]>(x)", (9, 10, 11, 13, 23)),
    "linear upsample":            (9, IMAGE, SCALES, 'y = Upsample<mode="linear">(x, s)', (7, 10, 23)),
    "growing resize":             (10, IMAGE, SCALES, "y = Resize(x, s)", (7, 11, 23)),
    "shrinking resize":           (10, IMAGE, "float[4] s = {1, 1, 0.7, 0.7}", "y = Resize(x, s)", (11, 23)),
    "mixed resize":               (10, IMAGE, MIXED_SCALES, "y = Resize(x, s)", (11, 23)),
    "resize by computed scales":  (10, IMAGE, MIXED_SCALES, "t = Abs(s) y = Resize(x, t)", (23,)),
    "resize to sizes":            (11, "float[1,1,2,2] x", "float[0] e = {}, int64[4] s = {1, 1, 3, 5}", "y = Resize(x, e, e, s)", (13, 23)),
    "resize without a roi":       (13, IMAGE, SCALES, "y = Resize(x, , s)", (11,)),
    "resize some axes":           (18, IMAGE, "int64[2] s = {9, 5}", 'y = Resize<axes=[-1,2], mode="linear">(x, , , s)', (11, 17)),
    "scale some axes":            (18, IMAGE, "float[1] s = {2.5}", "t = Abs(s) y = Resize<axes=[2]>(x, , t)", (13,)),
    "crop some axes":             (18, IMAGE, "float[2] r = {0.25, 0.75}, float[1] s = {2}", 'y = Resize<axes=[3], mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, r, s)', (17,)),
    "repeat pixels":              (13, "float[1,2,4,6] x", "int64[4] s = {1, 2, 12, 12}", "y = Resize(x, , , s)", (7, 10)),
    "clip by computed bounds":    (13, "float[N,3] x, float a", "float b = {1}", "y = Clip(x, a, b)", (8,)),
    "scatter":                    (9, "float[2,2] x", SCATTERED, "y = Scatter(x, i, u)", (11, 23)),
    "scatter elements":           (18, "float[2,2] x", SCATTERED, "y = ScatterElements(x, i, u)", (9,)),
    "dropout":                    (7, IMAGE, "", "y, m = Dropout<ratio=0.2>(x)", (10, 23)),
    "squeeze and unsqueeze":      (11, "float[N,1] x", "", "t = Squeeze<axes=[-1]>(x) y = Unsqueeze<axes=[-1,0]>(t)", (7, 13)),
    "reductions":                 (11, IMAGE, "", "t = ReduceSum<axes=[-1]>(x) y = ReduceMean<axes=[1]>(t)", (7, 13, 18)),
    "reduction of all":           (11, IMAGE, "", "y = ReduceL2(x)", (18,)),
    "reduction of none":          (18, IMAGE, "", "y = ReduceSum<noop_with_empty_axes=1>(x)", (11,)),
    "equal split":                (11, "float[N,M] x", "", "y, z = Split<axis=1>(x)", (13, 18)),
    "split by sizes":             (11, IMAGE, "", "y, z = Split<axis=-1, split=[1,5]>(x)", (7, 13, 18)),
    "unequal split":              (18, "float[N,5] x", "", "z, y = Split<axis=1, num_outputs=2>(x)", (7, 13)),
    "roi align":                  (10, IMAGE, ROIS, "y = RoiAlign<output_height=2>(x, r, b)", (16, 21)),
    "grid sample":                (16, "float[1,1,3,3] x, float[1,2,2,2] g", "", 'y = GridSample<mode="bicubic">(x, g)', (20,)),
    "dft":                        (17, "float[1,4,3,1] x", "", "y = DFT(x)", (20,)),
    "dft's new default":          (20, "float[1,4,3,1] x", "", "y = DFT(x)", (17,)),
    "group norm":                 (18, "float[2,6,3] x", "float[2] s = {...}, float[2] b = {...}", "t = GroupNormalization<num_groups=2>(x, s, b) y = Cast<to=1>(t)", (21,)),
    "batch norm":                 (7, IMAGE, "float[2] s = {+...}", "y = BatchNormalization<spatial=1>(x, s, s, s, s)", (9, 23)),
    "gemm without bias":          (13, "float[N,2] x", "float[2,3] w = {...}", "y = Gemm<beta=2.0>(x, w)", (7,)),
    "part of a shape":            (15, IMAGE, "", "y = Shape<start=1, end=-1>(x)", (7, 14)),
    "allowzero with no zero":     (14, "float[N,6] x", "int64[2] s = {-1, 3}", "y = Reshape<allowzero=1>(x, s)", (7,)),
    "allowzero, merged heads":    (14, "float[N,2,3,M] x", "int64[2] a = {0, 3}, int64[1] h = {6}, int64[3] o = {0, 2, 1}", "d = Shape(x) f = Gather(d, a) c = Concat<axis=0>(f, h) s = Gather(c, o) y = Reshape<allowzero=1>(x, s)", (7, 13)),
    "allowzero, split heads":     (14, "float[N,6,M] x", "int64[2] a = {0, 2}, int64[2] h = {2, 3}, int64[4] o = {0, 2, 3, 1}", "d = Shape(x) f = Gather(d, a) c = Concat<axis=0>(f, h) s = Gather(c, o) y = Reshape<allowzero=1>(x, s)", (7, 13)),
    "allowzero, sizes exchanged": (14, "float[N,M] x", "int64[2] a = {1, 0}", "d = Shape(x) s = Gather(d, a) y = Reshape<allowzero=1>(x, s)", (11, 13)),
    "integer bounds":             (13, "int64[N,3] x", "int64 a = {1}, int64 b = {0}", "t = Max(x, a, b) u = Clip(x, , a) y = Min(t, u)", (9, 11)),
    "constant as a list":         (13, IMAGE, "", "s = Constant<value_ints=[-1, 4]>() y = Reshape(x, s)", (7, 11)),
    "defaults spelled out":       (19, IMAGE, "", "y = AveragePool<kernel_shape=[2,2], dilations=[1,1], ceil_mode=0>(x)", (7,)),
    "window past the end":        (22, "float[1,1,5] x", "", "y = MaxPool<kernel_shape=[2], strides=[2], ceil_mode=1>(x)", (10,)),
    "subgraphs":                  (11, "float[N,3] x, bool c", "", """y = If(c) <
        then_branch = a () => (float[] t) { t = ReduceSum<axes=[1]>(x) },
        else_branch = b () => (float[] e) { e = ReduceMax<axes=[1]>(x) }>""", (7, 23)),
}  # fmt: skip

# The source's opset, inputs, constants and nodes, the opset asked for, and what the refusal says.
REFUSALS = {
    "newer op":           (20, IMAGE, "", "y = Gelu(x)", 19, "Gelu came with opset 20"),
    "newer attribute":    (12, IMAGE, "", "y = ArgMax<select_last_index=1>(x)", 11, "ArgMax .*'select_last_index'"),
    "newer type":         (14, "int32[2] x", "", "y = Relu(x)", 13, "Relu .*int32"),
    "newer mix of types": (15, "float[2] x, double[2] p", "", "y = Pow(x, p)", 11, "Pow .*float64"),
    "newer mode":         (19, "float[3] x", "int64[2] p = {1, 1}", 'y = Pad<mode="wrap">(x, p)', 18, "Pad .*'wrap'"),
    "sequence":           (16, "seq(float[2]) x", "", "t = Identity(x) y = SequenceLength(t)", 13, "Identity .*not a tensor"),
    "computed axes":      (13, "float[2] x, int64[1] a", "", "y = Unsqueeze(x, a)", 12, "Unsqueeze .*'a' is computed"),
    "steps":              (10, "float[4] x", "int64[1] z = {0}, int64[1] s = {2}", "y = Slice(x, z, s, z, s)", 9, "Slice .*steps"),
    "empty axis":         (14, "float[N,M] x, int64[2] s", "", "y = Reshape<allowzero=1>(x, s)", 13, "Reshape .*allowzero"),
    "unequal parts":      (18, "float[N] x", "", "y, z = Split<num_outputs=2>(x)", 17, "Split .*unequal"),
    "half pixels":        (11, IMAGE, f"float[0] e = {{}}, {SCALES}", "y = Resize(x, e, s)", 10, "Resize .*asymmetric"),
    "shifted boxes":      (16, IMAGE, ROIS, "y = RoiAlign(x, r, b)", 15, "RoiAlign .*half a pixel"),
    "broadcast":          (8, "float[2,3] x, float[3] z", "", "y = Max(x, z)", 7, "Max .*broadcast"),
    "training":           (9, IMAGE, "float[2] s = {+...}", "y, a, b, c, d = BatchNormalization(x, s, s, s, s)", 14, "BatchNormalization .*training"),
    "dropout's mask":     (11, IMAGE, "", "t, y = Dropout(x)", 12, "Dropout .*mask"),
    "dropped type":       (9, "int32[2] x", "", "y = Erf(x)", 13, "Erf .*int32"),
    "window in padding":  (22, "float[1,1,2] x", "", "y = MaxPool<kernel_shape=[1], strides=[2], ceil_mode=1>(x)", 21, "MaxPool .*padding"),
    "negative index":     (11, "float[2] x", "int64[1] i = {-1}, int64 n = {3}", "y = OneHot(i, n, x)", 10, "OneHot .*negative"),
    "no float64 kernel":  (17, "double[2] x", "", "y = LeakyRelu(x)", 19, "LeakyRelu in float64"),
    "nor an older one":   (18, "double[2] x", "", "y = Elu(x)", 17, "Elu in float64"),
    "too old":            (13, IMAGE, "", "y = Relu(x)", 6, "opset 6\n.*from 7"),
    "too new":            (13, IMAGE, "", "y = Relu(x)", 99, "opset 99"),
}  # fmt: skip


def model_of(opset, inputs, constants, nodes, ir_version=10):
    model = parse(f"g ({inputs}) => (y) <{constants}> {{ {nodes} }}".replace("<>", ""), opset, ir_version)
    return onnx.shape_inference.infer_shapes(model)


@pytest.mark.parametrize("case", CONVERSIONS.values(), ids=list(CONVERSIONS))
def test_conversion_computes_the_same(case):
    source = model_of(*case[:-1])
    for opset in case[-1]:
        result, program = convert(source, "convert_opset", opset)
        assert result.opset_import[0].version == opset
        assert all(op.kind for op in program.walk())
        assert_valid(result)
        assert_same_outputs(source, result)


@pytest.mark.parametrize("case", REFUSALS.values(), ids=list(REFUSALS))
def test_refusal_names_the_op(case):
    with pytest.raises(UsageError, match=case[-1]):
        convert(model_of(*case[:-2]), "convert_opset", case[-2])


def test_op_that_onnxruntime_could_not_load_is_refused():
    source = model_of(15, IMAGE, "", "y = RandomNormalLike(x)")
    session(convert(source, "convert_opset", 21)[0])
    if runtime_lacks("RandomNormalLike", 22):
        with pytest.raises(UsageError, match="onnxruntime cannot run RandomNormalLike"):
            convert(source, "convert_opset", 22)
    else:
        session(convert(source, "convert_opset", 22)[0])


def test_same_opset_changes_nothing():
    source = model_of(11, IMAGE, "", "y = Softmax(x)")
    result, program = convert(source, "convert_opset", 11)
    assert result == source
    assert not program.notes


def test_broadcasting_before_opset_7():
    nodes = """t = Reshape<shape=[2,3,4]>(x)  u = Add<broadcast=1, axis=1>(t, b)
               v = Relu<consumed_inputs=[0]>(u)  w = PRelu(v, b)  y = Cast<to="DOUBLE">(w)"""
    source = parse(f"g (float[24] x) => (double[2,3,4] y) <float[3] b = {{1, 2, 3}}> {{ {nodes} }}", 4)
    result, _ = convert(source, "convert_opset", 13)
    assert_valid(result)
    x = np.arange(24, dtype=np.float32)
    np.testing.assert_array_equal(session(result).run(None, {"x": x})[0], x.reshape(2, 3, 4) + [[1], [2], [3]])  # noqa: RUF005


@pytest.mark.parametrize(("opset", "ir_version", "inputs"), [(8, 3, ["x", "w"]), (13, 7, ["x"]), (23, 11, ["x"])])
def test_weights_of_ir_3_stay_constant(opset, ir_version, inputs):
    source = model_of(7, "float[N,2] x, float[2] w", "float[2] w = {1, 2}", "t = Clip<min=0.0>(x) y = Add(t, w)", 3)
    result, _ = convert(source, "convert_opset", opset)
    assert result.ir_version == ir_version
    assert [entry.name for entry in result.graph.input] == inputs
    assert_valid(result)
    assert_same_outputs(source, result)


def test_functions_are_converted():
    source = parse(
        """g (float[N,3,2] x) => (float[] y) { t = local.F<a=[1]>(x)  y = local.F<a=[2]>(t) }
        <domain: "local", opset_import: ["" : 11]>
        F <a> (p) => (q) { r = Softmax(p)  s = Clip(r)  q = ReduceSum<axes: ints = @a>(s) }""",
        11,
    )
    result, _ = convert(source, "convert_opset", 18)
    assert result.functions[0].opset_import[0].version == 18
    assert_valid(result)
    assert_same_outputs(source, result)


def test_everything_else_is_kept():
    source = model_of(
        11, "float[N,64] x", "float[64,64] w = {...}", "t = MatMul(x, w) u = local.Op<k=3>(t) y = Clip(u)"
    )
    source.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.ones((64, 64), np.float32), "w"))
    source.metadata_props.add(key="author", value="someone")
    source.graph.node[0].doc_string = "projects"
    result, program = convert(source, "convert_opset", 23)
    assert isinstance(program.main.vars["w"].data, FileTensor)
    assert result.graph == source.graph
    assert result.metadata_props == source.metadata_props
    assert op_types(result) == ["MatMul", "Op", "Clip"]


def _changes():
    schemas = sorted(
        (s for s in defs.get_all_schemas_with_history() if not s.domain), key=lambda s: (s.name, s.since_version)
    )
    return [(old, new) for old, new in itertools.pairwise(schemas) if old.name == new.name]


def _defaults(schema):
    return {
        name: (each.type, each.required, each.default_value.SerializeToString())
        for name, each in schema.attributes.items()
    }


# The signature changed, but every valid use of the old version means the same in the new one.
HARMLESS_UPGRADES = {("Clip", 6), ("GRU", 3), ("Constant", 11)}


def test_every_change_of_a_signature_has_an_upgrade():
    """Without one, a new version may only add optional inputs and attributes."""
    missing = set()
    for old, new in _changes():
        before, after = _defaults(old), _defaults(new)
        keeps_attributes = all(
            after.get(name) == each for name, each in before.items() if name not in OBSOLETE_ATTRIBUTES
        )
        requires_more = new.min_input > old.min_input or any(after[name][1] for name in after.keys() - before.keys())
        takes_less = new.max_input < old.max_input or new.max_output < old.max_output
        if not keeps_attributes or requires_more or takes_less or new.deprecated:
            missing.add((new.name, new.since_version))
    assert missing - UPGRADES.keys() == HARMLESS_UPGRADES


def test_every_upgrade_has_a_way_back():
    """These need none: the check against the older schema decides."""
    by_schema = {
        ("BatchNormalization", 9),
        ("BatchNormalization", 14),
        ("Upsample", 10),
        ("Scatter", 11),
        ("Swish", 25),
    }
    assert {key for key in UPGRADES if key[1] > 7} - DOWNGRADES.keys() == by_schema


def test_every_adapter_belongs_to_a_version():
    versions = {(schema.name, schema.since_version) for schema in defs.get_all_schemas_with_history()}
    assert {key for key in (*UPGRADES, *DOWNGRADES) if key[1] <= newest_runtime_opset()} - versions == {("Swish", 25)}


@pytest.mark.parametrize("nodes", ["y = Gather<axis=1>(x, i)", "y = Gather(x, i)", "j = Neg(n) y = Gather(x, j)"])
def test_indices_count_from_the_front_below_opset_11(nodes):
    source = model_of(13, "float[N,3] x, int64[2] n", "int64[2] i = {-1, 0}", nodes)
    result, _ = convert(source, "convert_opset", 10)
    assert_valid(result)
    assert_same_outputs(source, result)
    result.graph.output.add(name=result.graph.node[-1].input[1])
    _, indices = session(result).run(None, {"x": np.ones((3, 3), np.float32), "n": np.array([1, 0])})
    assert indices.tolist() == [2, 0]


@pytest.mark.parametrize(
    ("text", "opset", "ir_version"),
    [
        ("{ y = Relu(x) }", 13, 7),
        ("{ y = Relu(x) }", 7, 4),
        ('{ y = local.F(x) } <domain: "local", opset_import: ["" : 21]> F (p) => (q) { q = Relu(p) }', 11, 8),
        ("<int4[2] w = {1}> { y = local.Op(x, w) }", 13, 10),
    ],
)
def test_ir_version_falls_as_far_as_the_model_allows(text, opset, ir_version):
    result, _ = convert(parse(f"g (float[2] x) => (float[2] y) {text}", 21), "convert_opset", opset)
    assert result.ir_version == ir_version


@pytest.mark.parametrize("only", [(), ("no-ops",)])
@pytest.mark.parametrize("opset", [9, 13, 16])
def test_export_folds_and_lowers_what_the_older_opset_lacks(opset, only):
    nodes = "t = Trilu(w) m = MatMul(x, t) n = LayerNormalization(m, s) g = Gelu(n) y = HardSwish(g)"
    source = model_of(20, "float[N,4] x", "float[4,4] w = {...}, float[4] s = {...}", nodes)
    result, report = progopt.optimize(source, opset=opset, only=only, verify=False)
    assert result.opset_import[0].version == opset
    assert "lower-layer-norm" in [rule.name for rule in report.fired]
    assert_valid(result)
    assert_same_outputs(source, result)
