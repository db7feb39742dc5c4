// Gets the gradients of the model of ../xor_model.py, and trains it: npm install && node train.js [HOST:PORT]
import { randomUUID } from "node:crypto";
import { promisify } from "node:util";
import { client, tensor } from "./service.js";

async function call(name, inputs) {
  // With an id of its own, a step that gRPC or a proxy sends again is applied once.
  const request = { function: `xor/${name}`, inputs, request_id: randomUUID() };
  return (await promisify(client.Call.bind(client))(request)).outputs;
}

const x = tensor("DT_FLOAT", [4, 2], { float_val: [0, 0, 0, 1, 1, 0, 1, 1] });
const labels = tensor("DT_INT64", [4], { int64_val: [0, 1, 1, 0] });

const gradients = await call("gradients", { x, labels });
console.log("grad/b2:", ...gradients["grad/b2"].float_val);
for (let step = 0; step < 30; step++) {
  const { loss } = await call("train", { x, labels });
  if (step % 10 === 0) console.log(`step ${step}: loss`, ...loss.float_val);
}
const { logits } = await call("forward", { x });
console.log("logits:", ...logits.float_val);
client.close();
