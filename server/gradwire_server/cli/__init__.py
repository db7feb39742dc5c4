"""The `gradwire` command."""


def main() -> None:
    import os

    # gRPC's core would add its own lines to each one-sentence error.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from gradwire_server.cli.group import gradwire

    gradwire(prog_name="gradwire")
