"""The clients: channels, leases, retries and the transport of programs."""
