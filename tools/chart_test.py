"""Installs the Helm chart on a real Kubernetes API server. That has no nodes, so no pod runs."""

from __future__ import annotations

import json
import secrets
import sys
from pathlib import Path
from typing import Any

from common import ROOT
from testbed import Testbed, expect, testbed

CHART = ROOT / "deploy/helm/voxhall"
FIXTURES = ROOT / "deploy/test"
NAMESPACE = "speech"
# Each setting, and a word that its refusal must hold.
BAD_VALUES = {
    "replica=3": "replica",
    "drain.timeout=0": "timeout",
    "settings.api_key=secret": "settings",
    "voiceStore.url=s3://voices": "existingSecret",
    "autoscaling.enabled=true": "prometheusUrl",
    "autoscaling.enabled=true,autoscaling.prometheusUrl=x,autoscaling.minReplicas=11": "minReplicas",
}

# A release's objects as the API server holds them, by KIND/NAME.
Objects = dict[str, Any]


def start_api_server(bed: Testbed) -> None:
    client, peer = (f"http://127.0.0.1:{bed.port()}" for _ in range(2))
    flags = [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
    flags += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
    bed.start("etcd", "etcd", "--data-dir=etcd", f"--initial-cluster=default={peer}", *flags)

    port, token = bed.port(), secrets.token_hex()
    key = bed.write("accounts.key", bed.run("openssl", "genrsa", "2048"))
    tokens = bed.write("tokens.csv", f"{token},test,test,system:masters\n")
    flags = ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", f"--secure-port={port}"]
    flags += [f"--etcd-servers={client}", "--cert-dir=certificates", f"--token-auth-file={tokens}"]
    flags += [f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"]
    flags += [f"--service-account-issuer=https://127.0.0.1:{port}", "--authorization-mode=RBAC"]
    flags += ["--endpoint-reconciler-type=none", "--service-cluster-ip-range=192.0.2.0/24"]
    bed.start("kube-apiserver", "kube-apiserver", *flags)

    authority = str(bed.folder / "certificates/apiserver.crt")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": authority}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [
            {"name": "test", "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE}}
        ],
        "current-context": "test",
    }
    bed.write(".kube/config", json.dumps(config))
    bed.wait_until("the API server was ready", lambda: not bed.complaint("kubectl", "get", "--raw=/readyz"))

    bed.run("kubectl", "create", "namespace", NAMESPACE)
    # It then warns of any pod template that falls short of the strictest Pod Security Standard.
    bed.run("kubectl", "label", "namespace", NAMESPACE, "pod-security.kubernetes.io/warn=restricted")
    bed.run("kubectl", "create", "--filename", FIXTURES / "crds.yaml")
    bed.run("kubectl", "wait", "--for=condition=established", "--filename", FIXTURES / "crds.yaml")


def install(bed: Testbed, release: str, *flags: str | Path) -> Objects:
    bed.run("helm", "lint", "--strict", CHART, *flags)
    manifest = bed.run("helm", "template", release, CHART, "--namespace", NAMESPACE, *flags)
    create = ["kubectl", "create", "--dry-run=server", "--validate=strict", "--warnings-as-errors", "-f-"]
    bed.run(*create, given=manifest)
    bed.run("helm", "install", release, CHART, *flags)
    items = json.loads(bed.run("kubectl", "get", "--output=json", "-f-", given=manifest))["items"]
    print(f"ok: the API server accepts the {len(items)} objects of the release {release}", flush=True)
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in items}


def check_selectors(objects: Objects) -> None:
    """The API server accepts a selector that matches nothing, or too much."""
    deployments = [item for item in objects.values() if item["kind"] == "Deployment"]
    pods = [deployment["spec"]["template"]["metadata"]["labels"] for deployment in deployments]
    selectors = [item.get("spec", {}).get("selector") for item in objects.values()]
    wanted = [selector.get("matchLabels", selector) for selector in selectors if selector]
    matches = [sum(labels.items() <= pod.items() for pod in pods) for labels in wanted]
    expect(set(matches) == {1}, f"each of its {len(matches)} selectors finds one kind of pod")


def check_query(bed: Testbed, scaled: Any) -> None:
    name = scaled["spec"]["scaleTargetRef"]["name"]
    uses = {f"{name}-5d9c7-aaaaa": 0.5, f"{name}-5d9c7-bbbbb": 0.75, f"{name}-other-5d9c7-ccccc": 9}
    series = [
        {"series": f'voxhall_slot_use_ratio{{namespace="{NAMESPACE}",pod="{pod}"}}', "values": str(use)}
        for pod, use in uses.items()
    ]
    query = scaled["spec"]["triggers"][0]["metadata"]["query"]
    case = {"expr": query, "eval_time": "0m", "exp_samples": [{"labels": "{}", "value": 1.25}]}
    test = {"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": [case]}]}
    bed.run("promtool", "test", "rules", bed.write("query.json", json.dumps(test)))
    print("ok: the autoscaler's query sums the release's own replicas")


def check_chart(bed: Testbed) -> None:
    start_api_server(bed)
    bed.expect_only_loopback()
    check_selectors(install(bed, "default"))
    check_selectors(install(bed, "plain", "--set=router.enabled=false,asrModel=none,settings=null"))
    everything = install(bed, "everything", "--values", FIXTURES / "all-features.yaml")
    check_selectors(everything)
    check_query(bed, everything["ScaledObject/everything-voxhall"])

    unsafe = bed.run("helm", "template", CHART, "-n", NAMESPACE, "--set=podSecurityContext.runAsUser=0")
    refusal = bed.complaint(
        "kubectl", "create", "--dry-run=server", "--warnings-as-errors", "-f-", given=unsafe
    )
    expect("PodSecurity" in refusal, "the same check refuses pods that run as root")
    for values, word in BAD_VALUES.items():
        expect(
            word in bed.complaint("helm", "template", CHART, "--set", values), f"the chart refuses {values}"
        )


if __name__ == "__main__":
    with testbed(Path(sys.argv[1]).resolve()) as bed:
        check_chart(bed)
