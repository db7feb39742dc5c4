def last_listing(server):
    """The newest program that it has compiled, after every pass."""
    return server.log.rpartition("after isolate: ")[2]
