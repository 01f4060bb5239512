"""The user's code reads from the network, and changes nothing there. Every server is the test's own."""

import socketserver
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from ampbench.worker.protection import clients
from support import BRIEF, ROOT, by_precision, cli

UPLOADS = ROOT / "tests/scripts/uploads.py"


class Web(BaseHTTPRequestHandler):
    def answer(self):
        self.server.heard.add(f"{self.command} {self.path}")
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\nstored")

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = answer


class Redis(socketserver.StreamRequestHandler):
    def handle(self):
        while count := self.rfile.readline():
            command, *_ = [self.rfile.readline().strip().decode() for _ in range(2 * int(count[1:]))][1::2]
            self.server.heard.add(command)
            self.wfile.write(b"$6\r\nstored\r\n" if command == "GET" else b"+OK\r\n")


@contextmanager
def serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.heard, server.daemon_threads = set(), True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1], server.heard
        server.shutdown()


def run(port, *options, arguments=()):
    url = f"http://127.0.0.1:{port}"
    command = ["run", UPLOADS, "-p", "fp32", *BRIEF, "--no-audit", "--json", "--out", "run", *options]
    done = cli(*command, "--", "--url", url, *arguments, env={"HF_ENDPOINT": url, "no_proxy": "127.0.0.1"})
    return by_precision(done)["fp32"]


def test_reads_arrive_and_writes_do_not_and_the_script_is_timed():
    with serving(Web) as (port, requests), serving(Redis) as (redis_port, commands):
        row = run(port, arguments=["--redis-port", redis_port])
    reads = {f"GET /{name}" for name in ("urllib", "requests", "httpx", "aiohttp", "bucket/boto3")}
    assert requests == {*reads, "POST /oauth2/token"} and commands - {"CLIENT"} == {"GET", "PING"}
    assert row["throughput"] > 0
    assert {
        "PUT 127.0.0.1/urllib",
        f"DELETE 127.0.0.1:{port}/httpx",
        "AWS UploadPart bucket best.pt",
        "Hugging Face's upload_file for me/model",
        "Redis SET",
        "an upload with curl",
    } <= set(row["stopped_requests"])
    assert "It stopped PUT 127.0.0.1/urllib" in Path("run/report.html").read_text()


def test_the_network_can_be_allowed():
    with serving(Web) as (port, requests):
        row = run(port, "--allow-network", arguments=["--only-urllib"])
    assert "PUT /urllib?key=1" in requests and row["stopped_requests"] is None


def test_a_function_that_needs_the_real_answer_is_told_how_to_get_it():
    with serving(Web) as (port, requests):
        asking = f"json.load(urllib.request.urlopen('http://127.0.0.1:{port}/score', b'text'))['score']"
        Path("model.py").write_text(f"import json, urllib.request\ndef build(batch_size):\n    {asking}\n")
        row = by_precision(cli("check", "model.py:build", "-p", "fp32", "--json", status=1))["fp32"]
    assert (
        not requests
        and "stopped POST 127.0.0.1/score" in row["reason"]
        and "--allow-network" in row["reason"]
    )


@pytest.mark.parametrize(
    ("query", "writes"),
    [
        ("INSERT INTO runs VALUES (1)", True),
        ("  /* log it */ update runs set loss = 1", True),
        ("with old as (select 1) delete from runs", True),
        ("with gone as (delete from runs returning *) select * from gone", True),
        ("select 1; drop table runs", True),
        ("copy runs from stdin", True),
        ("select replace(text, 'a', 'b'), created, update_time from texts", False),
        ("with a as (select 1) select (replace(text, 'a', 'b')) from a", False),
        ("select * from texts where text = 'a; drop table runs'", False),
        ("copy (select * from texts) to stdout", False),
        ("set names utf8", False),
    ],
)
def test_sql_that_writes_is_told_from_sql_that_reads(query, writes):
    stopped = []
    assert (clients._sql(stopped.append, lambda *_: "rows", None, query) != "rows") == bool(stopped) == writes


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("aws s3 cp best.pt s3://bucket/best.pt", "true"),
        ("/usr/bin/aws --profile lab s3 sync out s3://bucket/out --delete", "true"),
        ("gsutil -m cp -r out gs://bucket", "true"),
        ("tar cf a.tar out && scp a.tar me@host:runs/; echo done", "tar cf a.tar out && true ; echo done"),
        ("git -C out push origin main", "true"),
        ("curl -s -F 'file=@a;b' host/upload", "true"),
        ("aws s3 cp s3://bucket/data.tar .", None),
        ("aws s3 sync s3://bucket/data --quiet data", None),
        ("aws s3 ls s3://bucket", None),
        ("rsync -a host:data/ data", None),
        ("rsync -a out backup", None),
        ("curl -fsSL -o data.tar host/data.tar", None),
        ("git log -1", None),
        ("echo 'git push'", None),
    ],
)
def test_only_commands_that_upload_are_skipped(command, left):
    changed = clients._without_upload(lambda _: None, command)
    assert (changed and changed.strip()) == left
