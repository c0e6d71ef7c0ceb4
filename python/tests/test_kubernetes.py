"""The manifests in config/kubernetes, against Kubernetes' schemas and kernq's own flags."""

import subprocess
from pathlib import Path

import pytest
import yaml
from kubernetes_validate import ValidationError, validate

FOLDER = Path(__file__).parents[2] / "config/kubernetes"
VERSIONS = ["1.30", "1.36"]


def manifests():
    files = sorted(FOLDER.glob("*.yaml"))
    return {it["kind"]: it for file in files for it in yaml.safe_load_all(file.read_text())}


def container(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize("version", VERSIONS)
def test_the_manifests_fit_the_schemas(version):
    checked = {kind: validate(it, version, strict=True) for kind, it in manifests().items()}
    assert checked == dict.fromkeys(["DaemonSet", "Service", "StatefulSet"], version)


@pytest.mark.parametrize(("key", "value"), [("volumeMount", []), ("args", "one string")])
def test_a_misspelt_key_or_a_wrong_type_does_not(key, value):
    agents = manifests()["DaemonSet"]
    container(agents)[key] = value
    with pytest.raises(ValidationError):
        validate(agents, VERSIONS[-1], strict=True)


@pytest.mark.parametrize("kind", ["DaemonSet", "StatefulSet"])
def test_kernq_takes_the_containers_flags(binary, kind):
    def status(*more):
        command = [binary, *container(manifests()[kind])["args"], *more, "--help"]
        return subprocess.run(command, capture_output=True, check=False).returncode

    assert (status(), status("--no-such-flag")) == (0, 2)
