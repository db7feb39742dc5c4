#!/bin/sh
# Gets the gradients of the model of xor_model.py, and trains it: sh grpcurl_train.sh [HOST:PORT]
set -e
address=${1:-127.0.0.1:50051}

x='"x": {"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 4}, {"size": 2}]}, "float_val": [0, 0, 0, 1, 1, 0, 1, 1]}'
labels='"labels": {"dtype": "DT_INT64", "tensor_shape": {"dim": [{"size": 4}]}, "int64_val": [0, 1, 1, 0]}'

call() {
  grpcurl -plaintext -d "{\"function\": \"xor/$1\", \"inputs\": {$2}}" "$address" gradwire.v1.GradientService/Call
}

call gradients "$x, $labels"
for _ in $(seq 30); do
  call train "$x, $labels" >/dev/null
done
call forward "$x"
