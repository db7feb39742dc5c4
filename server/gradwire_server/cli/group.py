from typing import Any

import click

from gradwire import GradwireError, __version__
from gradwire_server.cli.call import call
from gradwire_server.cli.info import info
from gradwire_server.cli.inspection import inspect
from gradwire_server.cli.load import load
from gradwire_server.cli.models import export, grad, publish
from gradwire_server.cli.precompile import precompile
from gradwire_server.cli.quantize import quantize
from gradwire_server.cli.run import run
from gradwire_server.cli.selfcheck import selfcheck
from gradwire_server.cli.serve import serve
from gradwire_server.cli.train import train
from gradwire_server.cli.variables import load_weights, save, variables
from gradwire_server.device.interface import StartupError


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (GradwireError, StartupError) as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Group,
    commands=[
        serve,
        run,
        load,
        info,
        selfcheck,
        precompile,
        variables,
        save,
        load_weights,
        inspect,
        train,
        quantize,
        publish,
        call,
        grad,
        export,
    ],
    context_settings={
        "auto_envvar_prefix": "GRADWIRE",
        "help_option_names": ["-h", "--help"],
        "show_default": True,
        "max_content_width": 100,
    },
)
@click.version_option(__version__, prog_name="gradwire", allow_from_autoenv=False)
def gradwire() -> None:
    """Gradients and training as a gRPC service, for ONNX models and TensorFlow's ops.

    Every flag is also an environment variable: `serve --port` is GRADWIRE_SERVE_PORT.
    """
