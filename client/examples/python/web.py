"""A FastAPI application that asks a backend, and feeds events to websockets.

    mxd --rules web.rules &
    python echo.py serve 127.0.0.1:1980 &
    BROKERS=127.0.0.1:1980 uvicorn web:app

GET /echo?text=hello asks the backend. POST /news/TOPIC publishes its body, and the websocket /news/TOPIC gets that.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import FastAPI, HTTPException, Request, WebSocket, WebSocketDisconnect

from multiplexer.aio import AsyncClient
from multiplexer.clients import BackendError
from multiplexer.endpoints import parse_endpoint
from multiplexer.Multiplexer_pb2 import MultiplexerMessage
from multiplexer.mxclient import MultiplexerClientError

WEB = 203
ECHO_REQUEST, NEWS = 201, 204
MOST_BEHIND = 1000

# One client for each worker process, made at its first request.
brokers = AsyncClient.holder(WEB, lambda: map(parse_endpoint, os.environ.get("BROKERS", "127.0.0.1:1980").split()))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    yield
    await brokers.aclose()


app = FastAPI(lifespan=lifespan)


@app.get("/echo")
async def echo(text: str) -> dict[str, str]:
    client = await brokers.aget()
    try:
        reply = await client.query(text, ECHO_REQUEST, timeout=2)
    except (MultiplexerClientError, BackendError) as error:
        raise HTTPException(503, str(error)) from error
    return {"reply": reply.message.decode(errors="replace")}


@app.post("/news/{topic}", status_code=202)
async def publish(topic: str, request: Request) -> None:
    client = await brokers.aget()
    try:
        await client.send_message(await request.body(), type=NEWS, key=topic, flush=True)
    except (MultiplexerClientError, ValueError) as error:
        raise HTTPException(400 if isinstance(error, ValueError) else 503, str(error)) from error


@app.websocket("/news/{topic}")
async def feed(topic: str, socket: WebSocket) -> None:
    """Each socket has a queue of its own, so that a slow browser is cut off and holds back no other."""
    behind: asyncio.Queue[bytes | None] = asyncio.Queue()

    def take(mxmsg: MultiplexerMessage) -> None:
        if behind.qsize() < MOST_BEHIND:
            behind.put_nowait(mxmsg.message)
        else:
            unsubscribe()
            behind.put_nowait(None)

    async def forward() -> None:
        with suppress(WebSocketDisconnect):
            while (payload := await behind.get()) is not None:
                await socket.send_bytes(payload)
            await socket.close(1013, "too far behind")

    unsubscribe = (await brokers.aget()).subscribe(NEWS, take, matching=lambda mxmsg: mxmsg.key == topic)
    try:
        await socket.accept()
        forwarding = asyncio.create_task(forward())
        try:
            while (await socket.receive())["type"] != "websocket.disconnect":
                pass
        finally:
            forwarding.cancel()
    finally:
        unsubscribe()
