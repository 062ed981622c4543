// Posts one sum as each JavaScript library writes it, and prints the replies as JSON.
import { decode, encode } from "@msgpack/msgpack";
import { Packr } from "msgpackr";

const values = new Float32Array([1, 0.5, -2, 8]);
const request = (data, extra = {}) => {
  const tensor = { dtype: "f32", shape: [2, 2], data, ...extra };
  return { inputs: { a: tensor, b: tensor } };
};
const bytes = Buffer.from(values.buffer);
const plain = new Packr({ useRecords: false });

const form = new FormData();
const header = "{ 'descr': '<f4', 'fortran_order': False, 'shape': (2,2,) }\n";
const lead = new Uint8Array([0x93, ...Buffer.from("NUMPY"), 1, 0, header.length, 0]);
for (const name of "ab") form.append(name, new Blob([lead, header, values]));

const bodies = {
  "typed array": encode(request(values, { scale: undefined })),
  "list": encode(request(Array.from(values))),
  "array buffer": encode(request(values.buffer)),
  "msgpackr": plain.pack(request(bytes)),
  "msgpackr undefined": plain.pack(request(bytes, { scale: undefined })),
  "msgpackr records": new Packr().pack(request(bytes)),
  "json": JSON.stringify(request(bytes.toString("base64"))),
  "json typed array": JSON.stringify(request(values)),
  "form": form,
};
const replies = {};
for (const [name, body] of Object.entries(bodies)) {
  const headers = { accept: "application/msgpack" };
  const reply = await fetch(process.argv[2], { method: "POST", body, headers });
  if (reply.ok) {
    const { data } = decode(await reply.arrayBuffer()).outputs.out;
    replies[name] = Array.from(new Float32Array(data.slice().buffer));
  } else {
    replies[name] = (await reply.json()).hint;
  }
}
console.log(JSON.stringify(replies));
