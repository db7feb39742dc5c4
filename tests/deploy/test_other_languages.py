import json
import shutil
import subprocess

from tests.servers import ROOT


def test_grpcurl_through_reflection(server):
    output = subprocess.check_output(
        ["sh", ROOT / "examples" / "grpcurl.sh", server.address], text=True
    )
    assert "reverse_index_map = 1" in output
    reply = json.loads(output[output.index("}\n{") + 2 :])
    assert [tensor["float_val"] for tensor in reply.values()] == [[1, 3], [60]]


def test_node_with_a_tensor_past_the_message_limit(server, tmp_path):
    shutil.copytree(ROOT / "protos", tmp_path / "protos")
    folder = shutil.copytree(ROOT / "examples" / "node", tmp_path / "examples" / "node")
    subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=folder, check=True)
    output = subprocess.check_output(["node", "client.js", server.address], cwd=folder, text=True)
    assert output == "unary: [ 5, 6, 0 ]\nstream: 20000000 bytes, all right\n"
