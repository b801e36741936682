"""Each deployment file, as its own tool reads it."""

import json
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from kmstream.daemon.config import load
from kmstream.detectors import parse_spec
from tests.deploy.viewer import DEPLOY


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture(scope="module")
def services(program):
    command = "-f", DEPLOY / "compose.yaml", "config", "--format", "json"
    return json.loads(output(program("docker-compose"), *command))["services"]


def mounted(service, path):
    (volume,) = (
        mount for mount in service["volumes"] if Path(path).is_relative_to(mount["target"])
    )
    return volume["source"]


def test_compose_stays_on_loopback_and_mounts_files_that_exist(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    for service in services.values():
        for volume in service["volumes"]:
            if volume["type"] == "bind":
                assert Path(volume["source"]).is_file()
                assert volume["read_only"]


def test_grafana_finds_its_password_dashboard_and_data_source(services):
    grafana = services["grafana"]
    settings = grafana["environment"]
    password = settings["GF_SECURITY_ADMIN_PASSWORD__FILE"]
    assert password in services["secrets"]["entrypoint"][-1]
    assert mounted(grafana, password) == mounted(services["secrets"], password)

    home = Path(settings["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert Path(mounted(grafana, home)) == DEPLOY / "grafana" / "kmstream.json"
    (provider,) = yaml.safe_load((DEPLOY / "compose/dashboards.yml").read_text())["providers"]
    assert Path(provider["options"]["path"]) == home.parent

    (source,) = yaml.safe_load((DEPLOY / "compose/datasource.yml").read_text())["datasources"]
    scraping = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["global"]
    assert source["jsonData"]["timeInterval"] == scraping["scrape_interval"]


def test_kubernetes(program):
    built = yaml.safe_load_all(output(program("kustomize"), "build", DEPLOY / "kubernetes"))
    kinds = {resource["kind"]: resource for resource in built}
    for resource in kinds.values():
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)

    template = kinds["StatefulSet"]["spec"]["template"]
    assert template["metadata"]["labels"] == kinds["Service"]["spec"]["selector"]
    volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
    (daemon,) = template["spec"]["containers"]
    mounts = {
        Path(mount["mountPath"]): volumes.get(mount["name"]) for mount in daemon["volumeMounts"]
    }
    (file,) = map(Path, daemon["args"])
    assert mounts[file.parent]["configMap"]["name"] == kinds["ConfigMap"]["metadata"]["name"]
    assert file.name in kinds["ConfigMap"]["data"]

    config = load(DEPLOY / "kubernetes" / file.name)
    assert all(map(parse_spec, config.detectors))
    secret = mounts[config.token_file.parent]["secret"]
    assert secret["defaultMode"] == 0o440
    manual = (DEPLOY.parent / "docs" / "deployment.md").read_text()
    assert f"generic {secret['secretName']} --from-file={config.token_file.name}=" in manual


def test_the_systemd_unit(program, tmp_path):
    unit, text = tmp_path / "kmstream.service", (DEPLOY / "systemd/kmstream.service").read_text()
    unit.write_text(text.replace("/opt/kmstream/bin", str(Path(sys.executable).parent)))
    analyze = program("systemd-analyze")
    assert output(analyze, "verify", "--recursive-errors=no", unit) == ""
    output(analyze, "security", "--offline=true", "--threshold=15", unit)
