"""A proxy on 127.0.0.1 that delays each request, counts bytes and can fail: python -m benchmarks.slow_link PORT TARGET

`GET /_link/RATE` makes that share of the requests fail from then on, and gives the bytes sent since it was last asked.
"""

import asyncio
import random
import sys
from contextlib import suppress

DELAY = 0.03  # seconds


class Link:
    def __init__(self, target: int) -> None:
        self._target, self._failing, self._sent = target, 0.0, 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        replies, onward = await asyncio.open_connection("127.0.0.1", self._target)
        answering = asyncio.create_task(self._answer(replies, writer))
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while request := await reader.readuntil(b"\r\n\r\n"):  # only requests without a body come this way
                if request.startswith(b"GET /_link/"):
                    writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 20\r\n\r\n%20d" % self._sent)
                    self._failing, self._sent = float(request.split()[1][7:]), 0
                    continue
                await asyncio.sleep(DELAY)
                if random.random() < self._failing:
                    writer.write(b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\n\r\n")
                else:
                    onward.write(request)
        answering.cancel()
        onward.close()
        writer.close()

    async def _answer(self, replies: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while data := await replies.read(1 << 20):
                self._sent += len(data)
                writer.write(data)
                await writer.drain()
        writer.close()


async def main(port: int, target: int) -> None:
    await (await asyncio.start_server(Link(target).serve, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
