"""Installs the Helm chart on a real Kubernetes API server. That has no nodes, so no pod runs."""

from __future__ import annotations

import hashlib
import json
import secrets
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from tools.packaging.testbed import Testbed, expect, run, testbed
from tools.shared.harness import BINARY, ROOT

CHART = ROOT / "deploy/helm/voxhall"
FIXTURES = ROOT / "deploy/test"
SMALL_ORPHEUS = ROOT / "crates/voxhall-models/testdata/orpheus"
NAMESPACE = "speech"
# Each setting, and a word that its refusal must hold.
BAD_VALUES = {
    "replica=3": "replica",
    "drain.timeout=0": "timeout",
    "settings.api_key=secret": "settings",
    "voiceStore.url=s3://voices": "existingSecret",
    "serviceAccount.create=true": "serviceAccount",
    "serviceAccount.name=a,serviceAccount.annotations.role=b": "annotations",
    "autoscaling.enabled=true": "prometheusUrl",
    "autoscaling.enabled=true,autoscaling.prometheusUrl=x,autoscaling.minReplicas=11": "minReplicas",
}

# A release's objects as the API server holds them, by KIND/NAME.
Objects = dict[str, Any]


class Hub(BaseHTTPRequestHandler):
    """Every repository has the settings of a small Orpheus or of its codec. Other files are placeholders."""

    def do_HEAD(self) -> bytes:
        file = SMALL_ORPHEUS / ("snac" if "/codec/" in self.path else "") / self.path.rpartition("/")[2]
        body = file.read_bytes() if file.is_file() else b'{"chat_template": ""}'
        self.send_response(200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self) -> None:
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_: Any) -> None:
        pass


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


def replica_pod(objects: Objects, release: str) -> Any:
    return objects[f"Deployment/{release}-voxhall"]["spec"]["template"]["spec"]


def check_role(bed: Testbed) -> None:
    values = "voiceStore.url=s3://voices,serviceAccount.name=voices,serviceAccount.create=true"
    objects = install(bed, "role", f"--set={values},serviceAccount.annotations.role=writer")
    pod = replica_pod(objects, "role")
    annotations = objects["ServiceAccount/voices"]["metadata"]["annotations"]
    expect(pod["serviceAccountName"] == "voices" and annotations["role"] == "writer", "replicas have a role")
    names = {variable["name"] for variable in pod["containers"][0]["env"]}
    expect("VOXHALL_VOICE_STORE" in names and "AWS_ACCESS_KEY_ID" not in names, "a role needs no static keys")
    expect(
        "serviceAccountName" not in json.dumps(objects["Deployment/role-voxhall-router"]), "routers have none"
    )


def check_downloads(bed: Testbed) -> None:
    """Runs the init container as a process, against a hub on loopback."""
    values = "models={orpheus},asrModel=none,settings.codec=me/codec,settings.chat_model=me/chat"
    objects = install(bed, "large", f"--set={values}")
    (container,) = replica_pod(objects, "large")["initContainers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    expect("settings" in mounts, "the init container has the settings")
    bed.write(
        f"init{mounts['settings']}/voxhall.yaml", objects["ConfigMap/large-voxhall"]["data"]["voxhall.yaml"]
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {
            variable["name"]: f"{bed.folder}/init{variable['value']}" for variable in container["env"]
        }
        variables["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}"
        run(BINARY, *container["args"], environment=bed.environment | variables)
        hub.shutdown()
    cache = bed.folder / f"init{mounts['models']}/hub"
    found = {weights.parents[2].name for weights in cache.glob("*/snapshots/*/*model.*")}
    wanted = {f"models--{name}" for name in ("canopylabs--orpheus-3b-0.1-ft", "me--codec", "me--chat")}
    expect(found == wanted, "the init container downloads the model, its codec and the chat model")


def check_chart(bed: Testbed) -> None:
    start_api_server(bed)
    bed.expect_only_loopback()
    check_selectors(install(bed, "default"))
    check_selectors(install(bed, "plain", "--set=router.enabled=false,asrModel=none,settings=null"))
    everything = install(bed, "everything", "--values", FIXTURES / "all-features.yaml")
    check_selectors(everything)
    check_query(bed, everything["ScaledObject/everything-voxhall"])
    check_role(bed)
    check_downloads(bed)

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
