"""A kit for tests: real brokers, scripted peers, and your own programs."""

from multiplexer.testing.cluster import Cluster, Mx
from multiplexer.testing.fakes import BackendThread, FakePeer, TestClient, ThreadedTestClient
from multiplexer.testing.process import Process, mxcontrol, mxcontrol_path, output_dir, runfile, wait_until
from multiplexer.testing.raw_peer import RawPeer

__all__ = ["BackendThread", "Cluster", "FakePeer", "Mx", "Process", "RawPeer", "TestClient", "ThreadedTestClient",
           "mxcontrol", "mxcontrol_path", "output_dir", "runfile", "wait_until"]
