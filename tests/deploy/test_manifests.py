import json
import subprocess

import kubernetes_validate
import yaml

from harness.servers import ROOT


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
    assert services["replica"]["environment"]["GRADWIRE_SERVE_STATELESS"] == "true"
    settings = {name: service.get("environment", {}) for name, service in services.items()}
    is_open = {x for x in settings if "GRADWIRE_SERVE_ALLOW_UNAUTHENTICATED" in settings[x]}
    assert is_open == {"gradwire", "gpu", "replica"}
    for service in (services[name] for name in ("gradwire", "gpu", "secure")):
        volumes = [x["target"] for x in service["volumes"] if x["type"] == "volume"]
        assert volumes == [service["environment"]["GRADWIRE_SERVE_STATE_DIR"]]


def test_kubernetes_manifests_match_the_schema():
    paths = (ROOT / "deploy" / "kubernetes").iterdir()
    manifests = [x for path in paths for x in yaml.safe_load_all(path.read_text())]
    for manifest in manifests:
        kubernetes_validate.validate(manifest, "1.35", strict=True)
    specs = {manifest["kind"]: manifest["spec"] for manifest in manifests}
    assert len(specs) == 5

    def settings(kind):
        (container,) = specs[kind]["template"]["spec"]["containers"]
        mounts = {x["mountPath"]: x["name"] for x in container["volumeMounts"]}
        return {x["name"]: mounts.get(x["value"], x["value"]) for x in container["env"]}

    assert settings("Deployment")["GRADWIRE_SERVE_STATELESS"] == "true"
    for kind in ("Deployment", "StatefulSet"):
        assert {"GRADWIRE_SERVE_TOKEN_FILE", "GRADWIRE_SERVE_TLS_CERT"} <= settings(kind).keys()
    (claim,) = specs["StatefulSet"]["volumeClaimTemplates"]
    assert settings("StatefulSet")["GRADWIRE_SERVE_STATE_DIR"] == claim["metadata"]["name"]


def test_the_workers_job_matches_the_schema():
    text = (ROOT / "examples" / "distributed_training.yaml").read_text()
    service, policy, job = yaml.safe_load_all(text)
    assert policy["spec"]["podSelector"]["matchLabels"] == {"job-name": job["metadata"]["name"]}
    for manifest in service, policy, job:
        kubernetes_validate.validate(manifest, "1.35", strict=True)
    assert job["spec"]["template"]["spec"]["subdomain"] == service["metadata"]["name"]
