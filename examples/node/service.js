// A client from nothing but gradwire's protos, for the address on the command line.
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const definition = protoLoader.loadSync("gradwire/v1/service.proto", {
  includeDirs: [fileURLToPath(new URL("../../protos", import.meta.url))],
  keepCase: true,
  longs: Number,
});
const { GradientService } = grpc.loadPackageDefinition(definition).gradwire.v1;
export const client = new GradientService(process.argv[2] ?? "127.0.0.1:50051", grpc.credentials.createInsecure());

export const tensor = (dtype, shape, fields) => ({
  dtype,
  tensor_shape: { dim: shape.map((size) => ({ size })) },
  ...fields,
});
