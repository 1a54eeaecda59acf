"""Real etcd members, brokers and nodes on loopback, and the faults that tests put them through."""
import collections
import json
import os
import pathlib
import random
import re
import select
import signal
import socket
import subprocess
import tempfile
import threading
import time

PATIENCE = 90
RULES = 'peer { type: 200 name: "NODE" }\n'


def now():
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def program(name):
    return os.path.join(os.environ["MX_BIN"], name)


class Child:
    """A process with its output in a file."""

    def __init__(self, command, log):
        self.command, self.log = command, log
        self.start()

    def start(self):
        with open(self.log, "ab") as output:
            self.process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Proxy:
    """Relays TCP to one address. While `cut` is set nothing passes; what was sent meanwhile arrives late."""

    def __init__(self, target):
        self.target = target
        self.cut = False
        self.closed = False
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.address = "%s:%d" % self.listener.getsockname()
        self.thread = threading.Thread(target=self.relay, daemon=True)
        self.thread.start()

    def close(self):
        self.closed = True
        self.thread.join()

    def relay(self):
        other_end = {}
        while not self.closed:
            readable = select.select([self.listener, *other_end], [], [], 0.05)[0]
            if self.cut:
                time.sleep(0.02)
                continue
            for source in readable:
                if source is self.listener:
                    self.accept(other_end)
                elif source in other_end and not self.pass_on(source, other_end[source]):
                    sink = other_end.pop(source)
                    other_end.pop(sink).close()
                    sink.close()
        for end in [self.listener, *other_end]:
            end.close()

    def accept(self, other_end):
        inbound = self.listener.accept()[0]
        host, port = self.target.split(":")
        try:
            outbound = socket.create_connection((host, int(port)), timeout=5)
        except OSError:
            inbound.close()
            return
        for end in inbound, outbound:
            end.settimeout(5)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        other_end.update({inbound: outbound, outbound: inbound})

    @staticmethod
    def pass_on(source, sink):
        try:
            data = source.recv(65536)
            sink.sendall(data)
            return bool(data)
        except OSError:
            return False


class Node(Child):
    """A history_node, with what it has written down."""

    def __init__(self, command, log, proxies):
        super().__init__(command, log)
        self.name = command[1]
        self.proxies = proxies
        self.read_bytes = 0
        self.lines = collections.defaultdict(list)  # by kind, and all of them under None
        self.held = {}

    def records(self, kind=None):
        with open(self.log, "rb") as log:
            log.seek(self.read_bytes)
            fresh = log.read().rpartition(b"\n")
        self.read_bytes += len(fresh[0]) + len(fresh[1])
        for words in map(str.split, fresh[0].decode(errors="replace").splitlines()):
            if len(words) < 2 or not words[1].isdigit():
                continue  # the SDK's log
            for kind_of_line in words[0], None:
                self.lines[kind_of_line].append((words[0], int(words[1]), *words[2:]))
            if words[0] == "gain":
                self.held[int(words[2])] = int(words[3])
            elif words[0] == "loss":
                del self.held[int(words[2])]
        return self.lines[kind]

    def owned(self):
        """Partition to token."""
        self.records("ready")
        return dict(self.held)

    def outcomes(self):
        return [" ".join(record[3:]) for record in self.records("result")]

    def cut_off(self, cut, from_brokers=False):
        for kind, proxy in self.proxies:
            proxy.cut = cut and (kind == "etcd" or from_brokers)

    def send_commands(self, sending):
        self.process.send_signal(signal.SIGUSR1 if sending else signal.SIGUSR2)


class Site:
    def __init__(self, test, etcd_members=1, brokers=2, partitions=32, lease_ms=3000):
        self.partitions, self.lease_ms = partitions, lease_ms
        self.nodes, self.etcd, self.brokers = [], [], []
        folder = tempfile.TemporaryDirectory()
        test.addCleanup(folder.cleanup)
        self.test, self.folder = test, pathlib.Path(folder.name)

        # Outgoing connections use 127.0.0.1, so a port that is free on this address stays free across a restart.
        host = f"127.78.{random.randrange(256)}.{random.randrange(1, 255)}"
        reserved = [socket.create_server((host, 0)) for _ in range(2 * etcd_members + brokers)]
        addresses = ["%s:%d" % reservation.getsockname() for reservation in reserved]
        for reservation in reserved:
            reservation.close()
        self.etcd_addresses, peers = addresses[:etcd_members], addresses[etcd_members:2 * etcd_members]
        self.broker_addresses = addresses[2 * etcd_members:]

        everyone = ",".join(f"m{index}=http://{peer}" for index, peer in enumerate(peers))
        for index, (client, peer) in enumerate(zip(self.etcd_addresses, peers)):
            self.etcd.append(self.keep(Child([
                "etcd", f"--name=m{index}", f"--data-dir={self.folder}/m{index}", f"--initial-cluster={everyone}",
                f"--listen-client-urls=http://{client}", f"--advertise-client-urls=http://{client}",
                f"--listen-peer-urls=http://{peer}", f"--initial-advertise-peer-urls=http://{peer}",
                "--heartbeat-interval=50", "--election-timeout=500",
                "--unsafe-no-fsync"], self.folder / f"etcd{index}.log")))
        (self.folder / "rules").write_text(RULES)
        for index, address in enumerate(self.broker_addresses):
            self.brokers.append(self.keep(Child([
                os.environ["MXD"], "--rules", self.folder / "rules", "--address", address, "--threads", "1",
                "--port-file", self.folder / f"port{index}"], self.folder / f"broker{index}.log")))
        self.wait("the brokers serve", lambda: all((self.folder / f"port{n}").exists() for n in range(brokers)))
        self.wait("etcd serves", lambda: all("ready to serve client" in etcd.log.read_text() for etcd in self.etcd))

    def keep(self, child):
        self.test.addCleanup(child.kill)
        return child

    def wait(self, what, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if time.monotonic() > deadline:
                logs = [f"{log.name}: {log.read_text(errors='replace')[-600:]}" for log in self.folder.glob("*.log")]
                self.test.fail(f"gave up waiting until {what}\n" + "\n".join(sorted(logs)))
            time.sleep(0.05)

    def add_node(self, proxied=False, partitions=None):
        etcd, brokers, proxies = self.etcd_addresses, self.broker_addresses, []
        if proxied:
            proxies = [("etcd", Proxy(target)) for target in etcd] + [("broker", Proxy(target)) for target in brokers]
            for _, proxy in proxies:
                self.test.addCleanup(proxy.close)
            etcd, brokers = ([proxy.address for kind, proxy in proxies if kind == k] for k in ("etcd", "broker"))
        first = len(self.nodes) % len(etcd)  # so that the nodes do not all ask one member
        name = f"node{len(self.nodes)}"
        node = self.keep(Node([
            os.path.join(os.environ["MX_BUILD"], "test/cluster/history_node"), name,
            str(partitions or self.partitions), str(self.lease_ms),
            ",".join("http://" + address for address in etcd[first:] + etcd[:first]), ",".join(brokers)],
            self.folder / f"{name}.log", proxies))
        self.nodes.append(node)
        self.wait(f"{name} is ready", lambda: node.records("ready"))
        node.id = node.records("ready")[0][2]
        return node

    def running_nodes(self):
        return [node for node in self.nodes if node.process.poll() is None]

    def mxcontrol(self, *arguments):
        endpoints = [f"--etcd=http://{address}" for address in self.etcd_addresses]
        return subprocess.run([program("mxcontrol"), "partitions", *arguments, *endpoints], text=True,
                              capture_output=True, timeout=PATIENCE)

    def settle(self):
        """Waits until each partition is served by the running node that it is meant for. Returns their names."""
        owners = {}

        def settled():
            nodes = self.running_nodes()
            served = [(partition, node.id, str(token)) for node in nodes for partition, token in node.owned().items()]
            if len(served) != self.partitions:
                return False
            shown = self.mxcontrol("test", "--json")
            if shown.returncode != 0:
                return False
            group = json.loads(shown.stdout)
            owners.update({partition: node.name for node in nodes for partition in node.owned()})
            return ({member["id"] for member in group["members"]} == {node.id for node in nodes}
                    and all(entry["owner"] == entry["assignee"] for entry in group["partitions"])
                    and sorted(served) == [(e["partition"], e["owner"], e["token"]) for e in group["partitions"]])

        self.wait("the partitions settle", settled)
        return owners

    def etcd_leader(self):
        """The member that last said that it became the leader."""
        def latest_term(member):
            return max(map(int, re.findall(r"became leader at term (\d+)", member.log.read_text())), default=0)
        return max(self.etcd, key=latest_term)

    def history(self):
        return {node.name: node.records() for node in self.nodes}
