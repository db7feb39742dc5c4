"""Messages and stubs generated from protos/gradwire/v1 by `make protos`."""
