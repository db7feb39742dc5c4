import json
import subprocess

import kubernetes_validate
import yaml

from tests.servers import ROOT


def test_compose_is_valid_and_publishes_only_on_loopback():
    command = ["docker-compose", "--profile", "*", "config"]
    subprocess.run([*command, "-q"], cwd=ROOT, check=True)
    services = json.loads(subprocess.check_output([*command, "--format=json"], cwd=ROOT))[
        "services"
    ]
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", [])} == {
        "127.0.0.1"
    }
    built = [service["image"] for service in services.values() if "build" in service]
    assert sorted(built) == ["gradwire:cpu", "gradwire:cuda"]
    assert [name for name, service in services.items() if not service.get("profiles")] == [
        "gradwire"
    ]


def test_kubernetes_manifests_match_the_schema():
    manifests = [
        yaml.safe_load(path.read_text()) for path in (ROOT / "deploy" / "kubernetes").iterdir()
    ]
    for manifest in manifests:
        kubernetes_validate.validate(manifest, "1.35", strict=True)
    kinds = sorted(manifest["kind"] for manifest in manifests)
    assert kinds == ["Deployment", "HorizontalPodAutoscaler", "PodDisruptionBudget", "Service"]
