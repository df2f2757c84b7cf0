"""Small models with seeded weights, and a way to measure a result without progopt's own figures."""

from collections import Counter

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def weight(*shape, seed=0):
    return noise(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape) / shape[-1]))


def save(folder, text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def save_sets(folder, stem, feeds):
    paths = [folder / f"{stem}_{index}.npz" for index in range(len(feeds))]
    for path, feed in zip(paths, feeds, strict=True):
        np.savez(path, **feed)
    return paths


def run(path, feed):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(path, options).run(None, feed)


def error(source, result, feed):
    pairs = zip(run(source, feed), run(result, feed), strict=True)
    return max(np.linalg.norm(np.float64(got) - want) / np.linalg.norm(np.float64(want)) for want, got in pairs)


def graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs(attribute.g)


def op_counts(path):
    return Counter(node.op_type for graph in graphs(onnx.load(path).graph) for node in graph.node)


def large_tensors(path, least=512):
    """The element types of the stored weights."""
    tensors = [tensor for graph in graphs(onnx.load(path).graph) for tensor in graph.initializer]
    return sorted(onnx.TensorProto.DataType.Name(t.data_type) for t in tensors if np.prod(t.dims) >= least)


MLP = """g (float[N,64] x) => (float[N,48] y) {
    [first] a = MatMul(x, u)  b = Add(a, c)  r = Relu(b)
    [second] s = MatMul(r, v)  t = Tanh(s)  [third] y = MatMul(t, w)
}"""


def mlp(folder, **changed):
    weights = {"u": weight(64, 96), "c": noise(96), "v": weight(96, 64), "w": weight(64, 48)}
    return save(folder, MLP, **weights | changed)


def outlying(seed):
    """Inputs of which two channels are far larger than the rest."""
    x = noise(128, 64, seed=seed)
    x[:, 3] = 300 + 10 * x[:, 3]
    x[:, 40] *= 100
    return {"x": x}


def mlp_for_outliers(folder):
    u = weight(64, 96)
    u[[3, 40]] /= 100
    return mlp(folder, u=u)


CONVNET = """g (float[N,3,16,16] x) => (float[N,16,8,8] y) {
    a = Conv<pads=[1,1,1,1]>(x, u, b)  r = Relu(a)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
    c = Conv<pads=[1,1,1,1], group=2>(p, v)  s = Relu(c)
    d = Conv(s, w)  e = Add(d, s)  t = Relu(e)  y = Conv(t, z)
}"""


def convnet(folder, unevenness=0.0):
    """The first convolution's channels differ in size by up to e ** unevenness, which the second makes up for."""
    sizes = np.exp(np.linspace(0, -unevenness, 16, dtype=np.float32))
    undone = np.repeat(1 / sizes.reshape(2, 8), 8, axis=0)[..., None, None]
    weights = {"u": noise(16, 3, 3, 3) / 5 * sizes[:, None, None, None], "b": noise(16) * sizes}
    weights |= {
        "v": noise(16, 8, 3, 3) / 8 * undone,
        "w": noise(16, 16, 1, 1) / 4,
        "z": noise(16, 16, 1, 1, seed=1) / 4,
    }
    return save(folder, CONVNET, **weights)


def pictures(seed):
    return {"x": noise(4, 3, 16, 16, seed=seed)}
