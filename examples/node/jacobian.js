// Gets the Jacobian of the model of ../xor_model.py with one RPC: npm install && node jacobian.js [HOST:PORT]
import { promisify } from "node:util";
import { client, tensor } from "./service.js";

const x = tensor("DT_FLOAT", [1, 2], { float_val: [0, 1] });
const { outputs } = await promisify(client.Call.bind(client))({ function: "xor/jacobian", inputs: { x } });

// It has the axes of the logits and then those of x. With one example, that is a row for each logit.
const { tensor_shape, float_val } = outputs["jacobian/x"];
const shape = tensor_shape.dim.map(({ size }) => size);
const [, logits, , features] = shape;
console.log("shape:", ...shape);
for (let row = 0; row < logits; row++) {
  console.log(`logit ${row}:`, ...float_val.slice(row * features, (row + 1) * features));
}
client.close();
