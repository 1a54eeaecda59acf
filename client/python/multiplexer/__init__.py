"""Clients and backends for mxd and other Multiplexer brokers.

Start with `multiplexer.clients`, `multiplexer.threaded_client`, `multiplexer.aio` or `multiplexer.servers`.
"""
