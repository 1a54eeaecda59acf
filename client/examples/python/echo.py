"""A backend and its client, for the rules in ../echo/echo.rules.

    python echo.py serve HOST:PORT...
    python echo.py ask TEXT HOST:PORT...
"""

import signal
import sys

from multiplexer.clients import SyncClient
from multiplexer.endpoints import Endpoint, parse_endpoint
from multiplexer.Multiplexer_pb2 import MultiplexerMessage
from multiplexer.mxclient import MultiplexerClientError
from multiplexer.servers import BaseMultiplexerServer

# A real program imports these from what `mxcontrol generate_constants RULES --python FILE` writes.
ECHO_BACKEND, ECHO_CLIENT = 201, 202
ECHO_REQUEST, ECHO_RESPONSE = 201, 202


class Echo(BaseMultiplexerServer):
    multiplexer_client_type = ECHO_BACKEND

    def handle_message(self, mxmsg: MultiplexerMessage) -> None:
        if mxmsg.type == ECHO_REQUEST:
            self.send_message(message=mxmsg.message.upper(), type=ECHO_RESPONSE)
        else:
            self.no_response()


def serve(brokers: list[Endpoint]) -> None:
    server = Echo(brokers)
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda *details: server.start_draining())
    server.connect()
    print("ready", flush=True)
    server.serve_forever()


def ask(text: str, brokers: list[Endpoint]) -> None:
    with SyncClient(brokers, ECHO_CLIENT) as client:
        print(client.query(text, ECHO_REQUEST).message.decode())


if __name__ == "__main__":
    try:
        match sys.argv[1:]:
            case ["serve", *addresses] if addresses:
                serve([parse_endpoint(each) for each in addresses])
            case ["ask", text, *addresses] if addresses:
                ask(text, [parse_endpoint(each) for each in addresses])
            case _:
                sys.exit(__doc__)
    except (MultiplexerClientError, ValueError) as error:
        sys.exit(f"echo.py: {error}")
