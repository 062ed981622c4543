// The manual's requests, through the types that openapi-typescript makes. Prints their results.
import createClient from "openapi-fetch";
import type { paths } from "./api.js";

declare const process: { argv: string[] };
const client = createClient<paths, `application/${string}json`>({ baseUrl: process.argv[2] });

function given<Data>(reply: { data?: Data; error?: { detail: string } }): Data {
  if (reply.data === undefined) throw new Error(reply.error?.detail);
  return reply.data;
}

const sum = await client.POST("/v1/kernels/add/run", {
  body: {
    inputs: { a: { dtype: "u8", data: [200, 1] }, b: { dtype: "uint8", shape: [2], data: "ZAI=" } },
    params: { policy: "saturate" },
    outputs: { out: { dtype: "s16" } },
    options: { backend: "cpu" },
  },
});
const stored = await client.POST("/v1/tensors", { body: { dtype: "f32", data: [[1], ["NaN"]] } });
const byReference = await client.POST("/v1/kernels/add/run", {
  body: { inputs: { a: { ref: given(stored).id }, b: 25 } },
});
const joined = await client.POST("/v1/kernels/{name}/run", {
  params: { path: { name: "concatenate" } },
  body: { inputs: { tensors: [{ dtype: "s32", data: [[1]] }, [[2]]] }, params: { axis: 1 } },
});
const turned = await client.POST("/v1/kernels/transpose/run", {
  params: { query: { axes: "1,0", "x.dtype": "u8" } },
  body: { inputs: { x: [[1, 2]] } },
});
const verdict = await client.POST("/v1/kernels/add/validate", {
  params: { query: { "a.dtype": "u8", "a.shape": "3,3", b: 2, "out.dtype": "s16" } },
});
const graph = await client.POST("/v1/graphs", {
  body: {
    inputs: { x: { dtype: "f32", shape: [null, 2] } },
    constants: { one: 1 },
    nodes: [
      { kernel: "add", inputs: { a: "x", b: "one" }, outputs: { out: { name: "sum" } } },
      { kernel: "activation", inputs: { x: "sum" }, params: { function: "relu" }, outputs: { out: "y" } },
    ],
    outputs: ["y"],
  },
});
const ran = await client.POST("/v1/graphs/{id}/run", {
  params: { path: { id: given(graph).id } },
  body: { inputs: { x: [[-3, 4]] } },
});
const refused = await client.POST("/v1/kernels/add/run", {
  // @ts-expect-error: there is no such policy
  body: { inputs: { a: 1, b: 2 }, params: { policy: "warp" } },
});

const results = [sum, byReference, joined, turned].map((each) => given(each).outputs.out.data);
const others = [given(verdict).outputs?.out, given(ran).outputs.y.data, refused.error?.code];
console.log(JSON.stringify([...results, ...others]));
