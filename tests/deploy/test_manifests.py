import json
import subprocess

import kubernetes_validate
import pytest
import yaml

from harness.servers import ROOT

KUBERNETES = ROOT / "deploy" / "kubernetes"


def by_kind(*paths):
    manifests = [x for path in paths for x in yaml.safe_load_all(path.read_text())]
    return {manifest["kind"]: manifest for manifest in manifests}


def pod_of(manifest):
    pod = manifest["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    return pod, container


@pytest.fixture(scope="module")
def services():
    command = ["docker-compose", "--profile", "*", "config"]
    subprocess.run([*command, "-q"], cwd=ROOT, check=True)
    return json.loads(subprocess.check_output([*command, "--format=json"], cwd=ROOT))["services"]


@pytest.fixture(scope="module")
def shards():
    return by_kind(*(KUBERNETES / "shards").iterdir())


def test_compose_is_valid_and_publishes_only_on_loopback(services):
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
    assert is_open == {"gradwire", "gpu", "replica", "shard-0", "shard-1"}
    for service in (services[name] for name in ("gradwire", "gpu", "secure", "shard-0", "shard-1")):
        volumes = [x["target"] for x in service["volumes"] if x["type"] == "volume"]
        assert volumes == [service["environment"]["GRADWIRE_SERVE_STATE_DIR"]]


def test_each_shard_in_compose_has_its_own_volume_and_port(services):
    shards = [name for name, x in services.items() if x.get("profiles") == ["shards"]]
    assert shards == ["shard-0", "shard-1"]
    for field, part in ("volumes", "source"), ("ports", "published"):
        taken = [x[part] for service in services.values() for x in service.get(field, [])]
        assert len(taken) == len(set(taken))
    for name in shards:
        for setting in "read_only", "cap_drop", "security_opt", "stop_grace_period":
            assert services[name][setting] == services["gradwire"][setting]
    (job,) = yaml.safe_load((ROOT / "deploy" / "prometheus.yml").read_text())["scrape_configs"]
    assert set(shards) <= set(job["dns_sd_configs"][0]["names"])


def test_kubernetes_manifests_match_the_schema():
    paths = KUBERNETES.glob("*.yaml")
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


def test_each_shard_in_kubernetes_has_its_own_name_and_volume(shards):
    for manifest in shards.values():
        kubernetes_validate.validate(manifest, "1.35", strict=True)
    service, spec = shards["Service"], shards["StatefulSet"]["spec"]
    assert service["spec"]["clusterIP"] == "None"
    assert spec["serviceName"] == service["metadata"]["name"]
    labels = spec["template"]["metadata"]["labels"]
    assert service["spec"]["selector"] == spec["selector"]["matchLabels"] == labels
    _, container = pod_of(shards["StatefulSet"])
    settings = {x["name"]: x["value"] for x in container["env"]}
    mounts = {x["mountPath"]: x["name"] for x in container["volumeMounts"]}
    (claim,) = spec["volumeClaimTemplates"]
    assert mounts[settings["GRADWIRE_SERVE_STATE_DIR"]] == claim["metadata"]["name"]


def test_the_shards_are_protected_and_probed_as_the_trainer_is(shards):
    def apart_from_hardware(manifests):
        pod, container = pod_of(manifests["StatefulSet"])
        return pod | {"containers": container | {"image": None, "resources": None}}

    assert apart_from_hardware(shards) == apart_from_hardware(by_kind(KUBERNETES / "trainer.yaml"))


def test_the_recommenders_job_lists_every_shard_in_order(shards):
    job = by_kind(ROOT / "examples" / "recommender.yaml")["Job"]
    name, spec = shards["StatefulSet"]["metadata"]["name"], shards["StatefulSet"]["spec"]
    (pod, worker), (_, server) = pod_of(job), pod_of(shards["StatefulSet"])
    assert [x for x in worker["command"] if x.endswith(":50051")] == [
        f"{name}-{i}.{spec['serviceName']}:50051" for i in range(spec["replicas"])
    ]
    assert f"--nnodes={job['spec']['completions']}" in worker["command"]
    assert f"--master-addr={job['metadata']['name']}-0.{pod['subdomain']}" in worker["command"]
    assert worker["securityContext"] == server["securityContext"]


@pytest.mark.parametrize("example", ["distributed_training", "recommender"])
def test_the_workers_job_matches_the_schema(example):
    text = (ROOT / "examples" / f"{example}.yaml").read_text()
    service, policy, job = yaml.safe_load_all(text)
    assert policy["spec"]["podSelector"]["matchLabels"] == {"job-name": job["metadata"]["name"]}
    for manifest in service, policy, job:
        kubernetes_validate.validate(manifest, "1.35", strict=True)
    assert job["spec"]["template"]["spec"]["subdomain"] == service["metadata"]["name"]
