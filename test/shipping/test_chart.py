"""The Helm chart, against a real API server, and the image with the chart's arguments."""

import json
import random
import shutil
import unittest

from container import ECHO_RULES, ContainerTest
from support import SOURCE, Background, eventually

CHART = SOURCE / "scripts/packaging/helm/mxd"
LEAST = ["--set", "image.repository=registry.example/mxd", "--set-file", f"rules={ECHO_RULES}"]
DPDK = ["--set", "dpdk.enabled=true,dpdk.resource=intel.com/sriov_dpdk,dpdk.network=fast,"
                 "dpdk.addresses={192.0.2.10,192.0.2.11}"]
MISSING = [name for name in ("helm", "kubectl", "kube-apiserver", "etcd") if not shutil.which(name)]


def definition_of(kind):
    """Stands for the Prometheus Operator's, and takes any content."""
    plural, group = kind.lower() + "s", "monitoring.coreos.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return json.dumps({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                 "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}]}})


@unittest.skipIf(MISSING, f"not installed: {MISSING}")
class Chart(ContainerTest):
    def start_api_server(self):
        host = f"127.79.{random.randrange(256)}.{random.randrange(1, 255)}"  # neither server can pick its own port
        etcd, key = f"http://{host}:23790", self.new_path("key")
        Background(self, ["etcd", "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
                          "--listen-peer-urls", f"http://{host}:23800"])
        self.execute("openssl", "genrsa", "-out", key)
        Background(self, [
            "kube-apiserver", "--etcd-servers", etcd, "--bind-address", host, "--advertise-address", "192.0.2.1",
            "--endpoint-reconciler-type=none", "--cert-dir", self.new_path("certificates"), "--authorization-mode=RBAC",
            "--token-auth-file", self.write("csv", "token,admin,admin,system:masters\n"),
            "--service-account-issuer=https://issuer.example", "--service-account-key-file", key,
            "--service-account-signing-key-file", key, "--service-cluster-ip-range=10.0.0.0/24"])
        self.env = {"HOME": str(self.folder), "KUBECONFIG": str(self.write("config", json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test",
                          "cluster": {"server": f"https://{host}:6443", "insecure-skip-tls-verify": True}}],
            "users": [{"name": "test", "user": {"token": "token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]})))}
        eventually(lambda: self.kubectl("get", "namespace", "default", status=None).returncode == 0, "the API server")

    def kubectl(self, *arguments, **options):
        return self.execute("kubectl", *arguments, env=self.env, **options)

    def get(self, kind, name):
        return json.loads(self.kubectl("get", kind, name, "-o", "json").out)

    def install(self, name, *values):
        """Returns the broker's container, and the server's warnings."""
        warnings = self.execute("helm", "install", name, CHART, *LEAST, *values, env=self.env).err
        return self.get("statefulset", f"{name}-mxd")["spec"]["template"]["spec"]["containers"][0], warnings

    def test_lint_passes_and_bad_values_are_refused_with_their_cause(self):
        for values in (LEAST, LEAST + DPDK):
            self.execute("helm", "lint", "--strict", CHART, *values)
        for values, cause in ((LEAST[:2], "--set-file rules"), (LEAST[2:], "image.repository"),
                              (LEAST + ["--set", "replica=3"], "replica"),
                              (LEAST + ["--set", "tls.verifyClients=true"], "tls.secretName"),
                              (LEAST + ["--set-json", "networkPolicy.clients=[]"], "clients"),
                              (LEAST + DPDK + ["--set", "replicas=3"], "an address for each replica")):
            self.assertIn(cause, self.execute("helm", "template", CHART, *values, status=1).err)
        self.assertIn('appVersion: "%s"' % self.control("--version").out.split()[-1],
                      (CHART / "Chart.yaml").read_text())

    def test_an_api_server_takes_it_and_the_image_takes_its_arguments(self):
        self.start_api_server()
        self.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted")
        for kind in ("ServiceMonitor", "PrometheusRule"):
            self.kubectl("apply", "-f", "-", stdin=definition_of(kind).encode())
        self.kubectl("wait", "--for=condition=established", "crd", "--all")

        plain, warnings = self.install("plain", "--set", "monitoring.serviceMonitor=true,monitoring.alerts=true")
        self.assertNotIn("PodSecurity", warnings)
        clients, _ = self.get("networkpolicy", "plain-mxd")["spec"]["ingress"]
        self.assertEqual({"from": [{"podSelector": {}}], "ports": [{"port": 1980, "protocol": "TCP"}]}, clients)
        alerts = json.dumps(self.get("prometheusrule", "plain-mxd")["spec"])
        self.assertIn("default/plain-mxd", alerts)
        self.execute("promtool", "check", "rules", self.write("rules", alerts))
        rules = self.get("configmap", "plain-mxd-rules")["data"]
        self.assertEqual({"multiplexer.rules": ECHO_RULES.read_text()}, rules)
        mounts = {"/etc/mxd/rules": self.folder_with(rules)}
        self.run_image(plain["args"], mounts, plain["command"])
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            self.fetch(plain[probe]["httpGet"]["path"])

        secured, _ = self.install("secured", "--set", "tls.secretName=certificate")
        certificate, flags = self.certificate("mxd.test")
        mounts["/etc/mxd/tls"] = self.folder_with({"tls.crt": certificate.read_text(), "tls.key": flags[3].read_text()})
        self.run_image(secured["args"], mounts, secured["command"])
        self.execute(*self.inside("mxcontrol", "rules", "status", "--tls-ca", "/etc/mxd/tls/tls.crt",
                                  "--tls-server-name", "mxd.test"))

        bypassing, warnings = self.install("fast", *DPDK)
        self.assertIn("PodSecurity", warnings)
        self.assertEqual("1", bypassing["resources"]["limits"]["intel.com/sriov_dpdk"])
        places = {"/etc/mxd/rules": mounts["/etc/mxd/rules"], "$(POD_NAME)": "fast-mxd-1",
                  "/etc/mxd/addresses": self.folder_with(self.get("configmap", "fast-mxd-addresses")["data"]),
                  "$(PCIDEVICE_INTEL_COM_SRIOV_DPDK)": "0000:3b:02.0"}
        arguments = bypassing["args"]
        for place, value in places.items():
            self.assertTrue(any(place in argument for argument in arguments), place)
            arguments = [argument.replace(place, str(value)) for argument in arguments]
        self.control("run_multiplexer", *arguments, "--check")
