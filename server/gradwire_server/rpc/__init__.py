"""The only server code that knows gRPC and protobuf."""
