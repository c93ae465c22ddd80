"""A moto S3 server on loopback, with a request log and hooks for faults."""

import io
import logging
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
from botocore.config import Config
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

REGION = "us-east-1"
DUMMY_KEY = "testing"


@dataclass
class Exchange:
    method: str
    path: str
    status: int
    bytes_sent: int


class Gateway:
    """Stands between clients and moto. `before` may answer in moto's place; `after` runs before the reply leaves."""

    def __init__(self):
        self.moto = create_backend_app("s3")
        # moto checks a put's condition and stores the object in separate steps. S3 does both at once.
        self.one_at_a_time = threading.Lock()
        self.reset()

    def reset(self):
        self.log = []
        self.before = self.after = lambda request: None

    def forward(self, request):
        return Response.from_app(self.moto, request.environ, buffered=True)

    def __call__(self, environ, start_response):
        # The whole body is taken first, so that a slow upload holds no lock and a refused one is not cut off.
        environ["wsgi.input"] = io.BytesIO(Request(environ).get_data())
        request = Request(environ)
        with self.one_at_a_time:
            response = self.before(request) or self.forward(request)
            self.log.append(Exchange(request.method, request.path, response.status_code, len(response.get_data())))
        self.after(request)
        return response(environ, start_response)


@contextmanager
def serve(gateway):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, gateway, threaded=True)
    thread = threading.Thread(target=server.serve_forever, daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        thread.join()


def slow_down():
    return Response("<Error><Code>SlowDown</Code></Error>", 503, mimetype="application/xml")


class Bucket:
    def __init__(self, name, endpoint, gateway):
        self.name, self.gateway = name, gateway
        self.client = boto3.client(
            "s3",
            endpoint_url=endpoint,
            region_name=REGION,
            aws_access_key_id=DUMMY_KEY,
            aws_secret_access_key=DUMMY_KEY,
            config=Config(proxies={}, defaults_mode="legacy"),
        )
        self.client.create_bucket(Bucket=name)
        # The child's whole environment. With no proxy, profile or other endpoint, it can reach only this server.
        self.env = {
            "AWS_ACCESS_KEY_ID": DUMMY_KEY,
            "AWS_SECRET_ACCESS_KEY": DUMMY_KEY,
            "AWS_REGION": REGION,
            "AWS_ALLOW_HTTP": "true",
            "AWS_ENDPOINT": endpoint,
            "AWS_METADATA_ENDPOINT": endpoint,
        }

    def url(self, key):
        return f"s3://{self.name}/{key}"

    def put(self, key, body):
        self.client.put_object(Bucket=self.name, Key=key, Body=body)
        return self.url(key)

    def put_table(self, key, table, **options):
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, **options)
        return self.put(key, sink.getvalue().to_pybytes())

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def get_table(self, key):
        return pq.read_table(pa.BufferReader(self.get(key)))

    def keys(self):
        return [entry["Key"] for entry in self.client.list_objects_v2(Bucket=self.name).get("Contents", [])]
