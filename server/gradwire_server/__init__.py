"""The gradwire server. Its interface is the `gradwire` command and the protos; this code is private."""
