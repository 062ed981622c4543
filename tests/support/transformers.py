"""Tiny transformers with random weights, in the forms that exporters and optimizers write."""

import math

import numpy as np
from onnx import TensorProto, helper

from support.onnx_models import model_of

HEADS, DEPTH, WORDS = 4, 8, 50
WIDTH = HEADS * DEPTH
LOWEST = float(np.finfo(np.float32).min)


class Writer:
    """Each operator is a method. An input that is not a name becomes an initializer."""

    def __init__(self, dtype=np.float32, opset=17):
        self.dtype, self.opset = np.dtype(dtype), opset
        self.nodes, self.constants = [], {}
        self.random = np.random.default_rng(0)

    def __getattr__(self, op_type):
        def add(*inputs, outputs=1, **attributes):
            names = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
            given = [each if isinstance(each, str) else self._constant(each) for each in inputs]
            self.nodes.append(helper.make_node(op_type, given, names, **attributes))
            return names if outputs > 1 else names[0]

        return add

    def microsoft(self, op_type, *inputs, **attributes):
        return getattr(self, op_type)(*inputs, domain="com.microsoft", **attributes)

    def _constant(self, value):
        array = np.asarray(value)
        name = f"c{len(self.constants)}"
        self.constants[name] = array.astype(self.dtype) if array.dtype == np.float64 else array
        return name

    def weights(self, *shape):
        return self.random.normal(0, shape[0] ** -0.5 if shape[1:] else 1, shape)

    def finish(self, feeds, outputs, open_axes=()):
        """`open_axes` maps an input's name to the axes that take any size."""
        model = model_of(self.nodes, feeds, self.constants, outputs, self.opset)
        for port in model.graph.input:
            for axis in dict(open_axes).get(port.name, ()):
                port.type.tensor_type.shape.dim[axis].dim_param = f"{port.name}_{axis}"
        return model.SerializeToString()

    def linear(self, x, before=WIDTH, after=WIDTH):
        return self.Add(self.weights(after), self.MatMul(x, self.weights(before, after)))

    def mean(self, x):
        return self.ReduceMean(x, [-1]) if self.opset >= 18 else self.ReduceMean(x, axes=[-1])

    def layer_norm(self, x):
        centred = self.Sub(x, self.mean(x))
        deviation = self.Sqrt(self.Add(self.mean(self.Pow(centred, 2.0)), 1e-5))
        unit = self.Div(centred, deviation)
        return self.Add(self.Mul(unit, self.weights(WIDTH)), self.weights(WIDTH))

    def rms_norm(self, x):
        root = self.Sqrt(self.Add(self.mean(self.Pow(x, 2.0)), 1e-5))
        return self.Mul(self.weights(WIDTH), self.Mul(x, self.Reciprocal(root)))

    def gelu(self, x):
        return self.Mul(self.Mul(x, self.Add(self.Erf(self.Div(x, math.sqrt(2))), 1.0)), 0.5)

    def gelu_tanh(self, x):
        cubic = self.Add(x, self.Mul(self.Pow(x, 3.0), 0.044715))
        gate = self.Tanh(self.Mul(cubic, math.sqrt(2 / math.pi)))
        return self.Mul(self.Mul(x, 0.5), self.Add(gate, 1.0))

    def in_heads(self, x, heads=HEADS):
        shape = self.Concat(self.Shape(x, end=2), [heads, DEPTH], axis=0)
        return self.Transpose(self.Reshape(x, shape), perm=[0, 2, 1, 3])

    def merged(self, x):
        return self.Reshape(self.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, WIDTH])

    def attention(self, q, k, v, mask, guarded=False):
        """As BERT computes it, or else as PyTorch exports its own."""
        keys = self.Transpose(k, perm=[0, 1, 3, 2])
        if not guarded:
            scores = self.Div(self.MatMul(q, keys), math.sqrt(DEPTH))
            return self.MatMul(self.Softmax(self.Add(scores, mask), axis=3), v)
        scores = self.MatMul(self.Mul(q, DEPTH**-0.25), self.Mul(keys, DEPTH**-0.25))
        weights = self.Softmax(self.Add(scores, mask), axis=-1)
        return self.MatMul(self.Where(self.IsNaN(weights), 0.0, weights), v)

    def repeated(self, x, heads):
        batch, length = self.Shape(x, end=1), self.Shape(x, start=2, end=3)
        wide = self.Concat(batch, [heads, HEADS // heads], length, [DEPTH], axis=0)
        shape = self.Concat(batch, [HEADS], length, [DEPTH], axis=0)
        return self.Reshape(self.Expand(self.Unsqueeze(x, [2]), wide), shape)


def sentences(*lengths, padded=None):
    """Sentences of the same length are the same."""
    mask = (np.arange(padded or max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    ids = (np.arange(mask.shape[1]) * 7 + np.array(lengths)[:, None]) % WORDS
    return {"ids": ids * mask, "mask": mask}


def encoder(dtype=np.float32, opset=17):
    """Two layers of BERT, in pieces."""
    w = Writer(dtype, opset)
    places = w.Slice(np.arange(64)[None], [0], w.Shape("ids", start=1), [1])
    x = w.Add(w.Gather(w.weights(WORDS, WIDTH), "ids"), w.Gather(w.weights(64, WIDTH), places))
    kept = w.Cast(w.Unsqueeze("mask", [1, 2]), to=helper.np_dtype_to_tensor_dtype(w.dtype))
    mask = w.Mul(w.Sub(1.0, kept), float(np.finfo(dtype).min))
    for _ in range(2):
        q, k, v = (w.in_heads(w.linear(x)) for _ in "qkv")
        x = w.layer_norm(w.Add(w.linear(w.merged(w.attention(q, k, v, mask))), x))
        x = w.layer_norm(w.Add(w.linear(w.gelu(w.linear(x, after=48)), before=48), x))
    return w.finish(sentences(3), [x], {"ids": (0, 1), "mask": (0, 1)})


def fused_encoder():
    """What ONNX Runtime's optimizer makes of BERT."""
    w = Writer()
    ids, mask = (w.Cast(name, to=TensorProto.INT32) for name in ("ids", "mask"))
    tables = w.weights(WORDS, WIDTH), w.weights(64, WIDTH), w.weights(2, WIDTH)
    affine = w.weights(WIDTH), w.weights(WIDTH)
    x, lengths = w.microsoft(
        "EmbedLayerNormalization", ids, mask, *tables, *affine, mask, outputs=2
    )
    for kept, activation in ((lengths, "BiasGelu"), (mask, "FastGelu")):
        projection = w.weights(WIDTH, 3 * WIDTH), w.weights(3 * WIDTH)
        y = w.microsoft("Attention", x, *projection, kept, num_heads=HEADS)
        x = w.microsoft("SkipLayerNormalization", y, x, *affine, w.weights(WIDTH))
        y = w.microsoft("FusedMatMul", x, w.weights(WIDTH, WIDTH), transB=1, alpha=0.5)
        x = w.microsoft(activation, y, w.weights(WIDTH))
    return w.finish(sentences(3), [x], {"ids": (0, 1), "mask": (0, 1)})


def step(ids, keys=None, values=None):
    """A decoder's inputs; the cache is empty unless given."""
    empty = np.zeros((len(ids), 2, 0, DEPTH), np.float32)
    cache = {"keys": empty if keys is None else keys, "values": empty if keys is None else values}
    past = cache["keys"].shape[2]
    return {"ids": ids, "places": np.tile(past + np.arange(ids.shape[1]), (len(ids), 1)), **cache}


def decoder(in_pieces):
    """A layer with a cache, rotary embeddings and two heads to each key."""
    w = Writer(opset=23)
    x = w.Gather(w.weights(WORDS, WIDTH), "ids")
    y = w.rms_norm(x) if in_pieces else w.RMSNormalization(x, w.weights(WIDTH))
    q, k, v = (w.in_heads(w.MatMul(y, w.weights(WIDTH, n * DEPTH)), n) for n in (HEADS, 2, 2))
    angles = np.outer(np.arange(64), 0.1 ** np.arange(DEPTH // 2))
    q, k = (w.RotaryEmbedding(each, np.cos(angles), np.sin(angles), "places") for each in (q, k))
    if in_pieces:
        k, v = w.Concat("keys", k, axis=2), w.Concat("values", v, axis=2)
        every = w.Range(0, w.Gather(w.Shape(k), 2), 1)
        mask = w.Where(w.LessOrEqual(every, w.Unsqueeze("places", [1, 3])), 0.0, -np.inf)
        y = w.attention(q, w.repeated(k, 2), w.repeated(v, 2), mask, guarded=True)
    else:
        y, k, v = w.Attention(q, k, v, "", "keys", "values", is_causal=1, outputs=3)
    y = w.gelu_tanh(w.Add(x, w.linear(w.merged(y))))
    opened = {"ids": (0, 1), "places": (0, 1), "keys": (0, 2), "values": (0, 2)}
    return w.finish(step(np.zeros((1, 1), np.int64)), [w.linear(y, after=WORDS), k, v], opened)
