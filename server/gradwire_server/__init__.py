"""The gradwire server. Only the `gradwire` command and the protos are public."""
