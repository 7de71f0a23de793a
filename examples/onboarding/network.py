"""The network between the sidecar and Gitea. It can lose an answer or hold it back, after Gitea has acted."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


class Network(ThreadingHTTPServer):
    """For `with`. A trap names a write by a piece of its path or its body, and springs once."""

    def __init__(self, gitea_url: str) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.gitea_url, self.url = gitea_url, f"http://127.0.0.1:{self.server_port}"
        self.posts: list[str] = []  # the path of each POST that has reached Gitea
        self._to_lose: set[str] = set()
        self._to_hold: set[str] = set()
        self._held, self._released = threading.Semaphore(0), threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.release()
        self.shutdown()
        self.server_close()

    def lose(self, write: str) -> None:
        self._to_lose.add(write)

    def hold(self, *writes: str) -> None:
        self._released.clear()
        self._to_hold.update(writes)

    def wait_until_held(self, count: int) -> None:
        if not all(self._held.acquire(timeout=60) for _ in range(count)):
            raise SystemExit("A call that was to be held has not come.")

    def release(self) -> None:
        self._released.set()

    def delivers(self, write: str) -> bool:
        if _spring(self._to_hold, write):
            self._held.release()
            self._released.wait()
        return not _spring(self._to_lose, write)


def _spring(traps: set[str], write: str) -> bool:
    sprung = {trap for trap in traps.copy() if trap in write}
    traps -= sprung
    return bool(sprung)


class _Relay(BaseHTTPRequestHandler):
    server: Network

    def relay(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}
        answer = requests.request(
            self.command, self.server.gitea_url + self.path, data=body, headers=headers, timeout=60
        )
        if self.command == "POST":
            self.server.posts.append(self.path)
        if self.command != "GET" and not self.server.delivers(self.path + body.decode()):
            return
        with contextlib.suppress(ConnectionError):  # the sidecar may have been killed meanwhile
            self.send_response(answer.status_code)
            self.send_header("Content-Length", str(len(answer.content)))
            for name in ("Content-Type", "X-Total-Count"):
                if name in answer.headers:
                    self.send_header(name, answer.headers[name])
            self.end_headers()
            self.wfile.write(answer.content)

    do_GET = do_POST = do_PUT = do_DELETE = relay

    def log_message(self, format: str, *args: object) -> None:
        pass
