"""Serves a folder on loopback as S3 would, for reading single objects. Unlike a full mock, it is no bottleneck."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

EMPTY_LISTING = b"<ListBucketResult></ListBucketResult>"


class Ranges(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def end_headers(self) -> None:
        self.send_header("ETag", '"constant"')
        super().end_headers()

    def do_GET(self) -> None:
        if "Range" not in self.headers:
            # A search for the marks of a Delta or Iceberg table.
            self.send_response(200)
            self.send_header("Content-Length", str(len(EMPTY_LISTING)))
            self.end_headers()
            self.wfile.write(EMPTY_LISTING)
            return
        path = Path(self.translate_path(self.path))
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {first}-{last}/{path.stat().st_size}")
        self.send_header("Content-Length", str(last + 1 - first))
        self.send_header("Last-Modified", self.date_time_string(path.stat().st_mtime))
        self.end_headers()
        with path.open("rb") as file:
            self.connection.sendfile(file, first, last + 1 - first)

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serve(folder: Path) -> Iterator[dict[str, str]]:
    """Each folder in `folder` is a bucket. Gives an environment in which a client can reach only this server."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Ranges, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        yield {
            "AWS_ENDPOINT": endpoint,
            "AWS_METADATA_ENDPOINT": endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": "none",
            "AWS_SECRET_ACCESS_KEY": "none",
        }
        server.shutdown()
