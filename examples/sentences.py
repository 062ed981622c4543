"""Semantic search: sentences go to the server as tokens, and come back ranked.

    pip install huggingface-hub tokenizers
    python examples/sentences.py ["a question" ...] [--corpus lines.txt]

Needs a running server. The model is all-MiniLM-L6-v2, from Hugging Face.
"""

import argparse
from pathlib import Path

import numpy as np

import transom
from transom_client import Client

try:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer
except ImportError as error:
    raise SystemExit(f"{__doc__}\n{error}: run the pip command above.") from None

REPOSITORY, BATCH, BEST = "Xenova/all-MiniLM-L6-v2", 32, 3
CORPUS = [
    "Let the dough rise overnight, and bake it in a very hot oven.",
    "The night train to Vienna leaves from platform nine.",
    "Kittens need their first vaccinations at about eight weeks.",
    "The central bank raised interest rates to slow inflation.",
    "Jupiter has dozens of moons, and four of them are large.",
    "Hold the power button for ten seconds to restart the laptop.",
    "The goalkeeper saved two penalties in the final.",
    "Tomatoes want full sun and plenty of water.",
]
QUESTIONS = ["How do I make bread?", "My computer is frozen", "Why are loans getting dearer?"]


def embedder(model):
    """From tokens to unit vectors: the direction of the mean over each sentence's own tokens."""
    build = transom.GraphBuilder()
    tokens = {name: build.input(name, spec) for name, spec in model.inputs.items()}
    states = build.include(model, tokens)["last_hidden_state"]
    weights = build.expand_dims(build.cast(tokens["attention_mask"], out="f32"), axis=1)
    sums = build.squeeze(build.gemm(weights, states), axis=1)
    return build.finish({"vectors": build.normalize(sums, op="l2")})


def ranker(count: int) -> transom.Graph:
    """The corpus is an input, so the server keeps none of it. search.py stores one instead."""
    build = transom.GraphBuilder()
    rows = transom.Spec("f32", (None, None))
    queries, vectors = build.input("queries", rows), build.input("vectors", rows)
    cosines = build.gemm(queries, vectors, transpose_b=True)
    return build.finish(build.top_k(cosines, k=count)._asdict())


def embed(graph, tokenizer, sentences):
    vectors = []
    for start in range(0, len(sentences), BATCH):
        batch = tokenizer.encode_batch(sentences[start : start + BATCH])
        tokens = {
            "input_ids": np.array([each.ids for each in batch]),
            "attention_mask": np.array([each.attention_mask for each in batch]),
            "token_type_ids": np.array([each.type_ids for each in batch]),
        }
        vectors.append(graph.run(tokens)["vectors"].numpy())
    return np.concatenate(vectors)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    parser.add_argument("--corpus", type=Path, help="a text file with a sentence on each line")
    parser.add_argument("--url", default="http://localhost:8000")
    args = parser.parse_args()
    lines = args.corpus.read_text().splitlines() if args.corpus else CORPUS
    if not (corpus := [line for line in lines if line.strip()]):
        parser.error(f"{args.corpus} has no sentences")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest of a batch
    tokenizer.enable_truncation(256)
    model = transom.load_onnx(hf_hub_download(REPOSITORY, "onnx/model.onnx"))

    with Client(args.url) as client:
        graph = client.graph(embedder(model))
        vectors = embed(graph, tokenizer, corpus)
        queries = embed(graph, tokenizer, args.questions)
        found = client.graph(ranker(min(BEST, len(corpus)))).run(
            {"queries": queries, "vectors": vectors}
        )
        alone = embed(graph, tokenizer, corpus[:1])
    for question, cosines, rows in zip(
        args.questions, *map(np.asarray, found.values()), strict=True
    ):
        print(question)
        for cosine, row in zip(cosines, rows, strict=True):
            print(f"  {cosine:5.2f}  {corpus[row]}")
    assert alone.tobytes() == vectors[0].tobytes()
    print("The first sentence has the same bytes alone as in its padded batch.")


if __name__ == "__main__":
    main()
