"""An HTTP producer for turnd. Run it with `python3 producer.py`, and put your agent in `answer`."""

import json
import os
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def answer(turn: dict[str, Any]) -> Iterator[dict[str, Any]]:
    prompt = turn["prompt"]  # a string, or a list of parts when the user sent files
    text = prompt if isinstance(prompt, str) else "".join(part.get("text", "") for part in prompt)
    yield {"type": "text", "text": "You said:"}
    for word in text.split():
        yield {"type": "text", "text": f" {word}"}
    yield {"type": "done"}  # without it, turnd takes the answer as cut off


class Producer(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        turn = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "application/x-ndjson")
        self.end_headers()
        for event in answer(turn):
            self.wfile.write(f"{json.dumps(event)}\n".encode())


server = ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "9000"))), Producer)
print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
