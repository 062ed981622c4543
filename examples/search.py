"""The best ten of 100,000 int8 embeddings, which are uploaded once.

    python examples/search.py

Needs a running server. The embeddings are random, and each query is a noisy copy of one.
"""

import argparse

import numpy as np

import transom
from transom_client import Client

DIMENSIONS, SCALE = 384, 1 / 512


def search_graph(embeddings):
    """From any number of queries to the ten largest dot products of each."""
    build = transom.GraphBuilder()
    queries = build.input("queries", transom.Spec("qsymm8", (None, DIMENSIONS), SCALE))
    stored = transom.Tensor(embeddings, "qsymm8", SCALE)
    scores, rows = build.top_k(build.gemmlowp(queries, stored, transpose_b=True), k=10)
    return build.finish({"scores": scores, "rows": rows})


def to_int8(vectors):
    """Unit vectors in steps of `SCALE`."""
    steps = vectors / (SCALE * np.linalg.norm(vectors, axis=1, keepdims=True))
    return steps.round().clip(-127, 127).astype(np.int8)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--url", default="http://localhost:8000")
    parser.add_argument("--count", type=int, default=100_000)
    args = parser.parse_args()
    random = np.random.default_rng(0)
    embeddings = to_int8(random.standard_normal((args.count, DIMENSIONS), np.float32))
    sought = random.integers(args.count, size=3)
    queries = to_int8(embeddings[sought] + random.normal(0, 40, (3, DIMENSIONS)))

    with Client(args.url) as client:
        found = client.graph(search_graph(embeddings)).run({"queries": queries})
    for row, rows, scores in zip(
        sought, found["rows"].numpy(), found["scores"].numpy(), strict=True
    ):
        print(f"near row {row}: {rows.tolist()}, best cosine {scores[0] * SCALE**2:.2f}")

    products = np.einsum("qd,nd->qn", queries, embeddings, dtype=np.int32)
    best = np.argsort(-products, stable=True)[:, :10]
    np.testing.assert_array_equal(found["rows"], best)
    np.testing.assert_array_equal(found["scores"], np.take_along_axis(products, best, 1))
    print(f"NumPy agrees; the server took {found['rows'].info.compute_ms:.1f} ms")


if __name__ == "__main__":
    main()
