"""Linux's TCP as the other side of a link that drops packets."""

import os
from concurrent.futures import ThreadPoolExecutor

from broker import BrokerTest


class LossyLink(BrokerTest):
    def check_stream(self, megabytes):
        self.start()
        writer, reader = self.join(), self.join()
        frames = [writer.frame_to(reader, os.urandom(50_000)) for _ in range(20 * megabytes)]
        with ThreadPoolExecutor() as pool:
            pool.submit(writer.socket.sendall, b"".join(frames))
            self.assertTrue(frames == [reader.read_message() for _ in frames])
        self.assertGreater(self.metric("mx_tcp_segments_out_of_order_total"), 0)
        self.assertGreater(self.metric("mx_tcp_fast_recoveries_total"), 0)

    def test_a_stream_arrives_intact(self):
        self.check_stream(20)

    def test_also_from_a_host_without_options(self):
        for option in "tcp_sack", "tcp_timestamps", "tcp_window_scaling":
            self.set_sysctl(option, "0")
        self.check_stream(3)
