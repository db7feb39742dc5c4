#!/bin/sh
# Calls gradwire with no client and no protos, through reflection: sh grpcurl.sh [HOST:PORT]
set -e
address=${1:-127.0.0.1:50051}

grpcurl -plaintext "$address" describe gradwire.v1.SparseFillEmptyRowsGradRequest

grpcurl -plaintext -d '{
  "reverse_index_map": {"dtype": "DT_INT64", "tensor_shape": {"dim": [{"size": 2}]}, "int64_val": [0, 2]},
  "grad_values": {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 4}]}, "float_val": [1, 20, 3, 40]}
}' "$address" gradwire.v1.GradientService/SparseFillEmptyRowsGrad
