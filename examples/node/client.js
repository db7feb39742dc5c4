// Calls gradwire with nothing but its protos: npm install && node client.js [HOST:PORT]
import assert from "node:assert/strict";
import { once } from "node:events";
import { promisify } from "node:util";
import { client, tensor } from "./service.js";

const floats = (shape, fields) => tensor("DT_FLOAT", shape, fields);
const bounds = { input_min: floats([], { float_val: [-1] }), input_max: floats([], { float_val: [1] }) };

// Small tensors: the op's own RPC, with value lists.
const reply = await promisify(client.QuantizeAndDequantizeV4Grad.bind(client))({
  gradients: floats([3], { float_val: [5, 6, 7] }),
  input: floats([3], { float_val: [-1, 1, 1.5] }),
  ...bounds,
});
assert.deepEqual(reply.input_backprop.float_val, [5, 6, 0]);
console.log("unary:", reply.input_backprop.float_val);

// Tensors of any size: RunStream. Returns the bytes of the program's results, end to end.
async function runStream(start, payload) {
  const call = client.RunStream();
  const chunks = [];
  call.write({ start });
  for await (const { go_ahead, chunk } of call) {
    if (go_ahead) {
      for (let at = 0; at < payload.length; at += go_ahead.chunk_bytes) {
        const roomLeft = call.write({ chunk: payload.subarray(at, at + go_ahead.chunk_bytes) });
        if (!roomLeft) await once(call, "drain");
      }
      call.end();
    } else if (chunk) {
      chunks.push(chunk);
    }
  }
  return Buffer.concat(chunks);
}

// 20 MB, five times the message limit.
const x = Float32Array.from({ length: 5_000_000 }, (_, i) => 2 * Math.sin(i));
const step = { gradients: { argument: 0 }, input: { argument: 0 }, ...bounds };
const bytes = await runStream(
  {
    program: {
      steps: [{ quantize_and_dequantize_v4_grad: step }],
      fetch: [{ step_output: { step: 0, output: 0 } }],
    },
    arguments: [floats([x.length], { streamed: true })],
  },
  Buffer.from(x.buffer),
);
const dx = new Float32Array(bytes.buffer, bytes.byteOffset, x.length);
assert(x.every((value, i) => dx[i] === (Math.abs(value) <= 1 ? value : 0)));
console.log(`stream: ${bytes.length} bytes, all right`);
client.close();
