import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Semaphore

import httpx
import pytest

import mention_jax as mj
from mention_jax.cli import serve
from mention_jax.cli.shell import run_command
from mention_jax.server.address import TOKEN_VARIABLE, bind_socket, start_listening
from tests.server.support import LIVE_MODEL, TOKEN, create_client, fetch_handles, observe_posts
from tests.support import ROOT, make_corpus, make_post, run_python

MAIN = "from mention_jax.cli.main import main; main()"
BASE_POSTS = [make_post(0, "ann", "hi @bob"), make_post(1, "bob", "hi @cy")]


@contextmanager
def start_server_process(directory, *flags, **environment):
    command = [sys.executable, "-c", MAIN, "serve", f"--model_dir={directory}", "--port=0", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, **pipes) as process:
        try:
            ready = process.stdout.readline()
            assert ready.startswith("Ready at http://127.0.0.1:"), process.stderr.read()
            with create_client(ready.split()[-1]) as client:
                yield process, client
        finally:
            process.kill()


def test_nothing_acknowledged_is_lost_to_kill_9_and_a_retrained_model(tmp_path):
    directory, progress = tmp_path / "model", Semaphore(0)
    kept, forgotten = set(), set()
    mj.train(make_corpus(BASE_POSTS), "frequency", directory, quiet=True)

    def write_until_killed(client, first):
        with suppress(httpx.TransportError):
            for index in range(first, first + 1_000):
                observe_posts(client, make_post(index, f"user{index}", "hello"))
                if index % 5:
                    kept.add(f"p{index}")
                else:
                    forget = {"post": f"p{index}"} if index % 2 else {"user": f"user{index}"}
                    client.post("/forget", json=forget).raise_for_status()
                    forgotten.add(f"p{index}")
                progress.release()

    with start_server_process(directory) as (process, client), ThreadPoolExecutor(4) as pool:
        client.post("/forget", json={"user": "bob"}).raise_for_status()
        writers = [pool.submit(write_until_killed, client, 1_000 * index) for index in range(1, 5)]
        assert all(progress.acquire(timeout=60) for _ in range(60))
        process.send_signal(signal.SIGKILL)
    assert [writer.result() for writer in writers] == [None] * 4
    assert kept and forgotten

    mj.train(make_corpus(BASE_POSTS), "recency", directory, overwrite=True, quiet=True)
    with start_server_process(directory, **{TOKEN_VARIABLE: TOKEN}) as (process, client):
        assert client.get("/metrics").status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert fetch_handles(client, prefix="bob") == []
        assert all(fetch_handles(client, prefix=id.replace("p", "user")) for id in kept)
        run_command(
            "",
            serve.define_flags,
            serve.execute_command,
            [f"--model_dir={directory}", f"--export={tmp_path}/posts.parquet"],
        )
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), "error" in process.stderr.read().lower()) == (0, False)
    ids = {each.id for each in mj.read_corpus(tmp_path / "posts.parquet")}
    assert kept <= ids
    assert not ids & {*forgotten, "p1"}


@pytest.fixture
def get_error_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    shutil.copytree(LIVE_MODEL, "m")

    def get_error_line(*flags):
        with pytest.raises(SystemExit, match="2"):
            run_command("", serve.define_flags, serve.execute_command, ["--model_dir=m", "--port=0", *flags])
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return get_error_line


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--model_dir=nowhere", "no such directory"),
        ("--data=community", "--data needs --create"),
        ("--host=0.0.0.0", TOKEN_VARIABLE),
        ("--host=::", TOKEN_VARIABLE),
        ("--host=", "--host must be given"),
        ("--port=70000", "65535"),
        ("--journal=missing/journal.sqlite", "cannot write the journal"),
        ("--export=m/model.json", "a new file"),
        ("--export=posts.parquet --journal=missing", "no journal"),
    ],
)
def test_an_invalid_flag_gives_one_line(get_error_line, flag, cause):
    assert cause in get_error_line(*flag.split())


def test_a_damaged_or_newer_model_gives_one_line(get_error_line, tmp_path):
    next(tmp_path.glob("m/state-*/weights.npz")).write_bytes(b"damaged")
    assert "the model in m is damaged" in get_error_line()
    (tmp_path / "m/model.json").write_text(json.dumps({"version": 99}))
    assert "from a newer mention_jax" in get_error_line()


def test_a_busy_port_gives_one_line(get_error_line):
    with bind_socket("127.0.0.1", 0, None) as listener:
        start_listening(listener)
        assert "cannot listen" in get_error_line(f"--port={listener.getsockname()[1]}")


@pytest.mark.parametrize("token", ["", "short"])
def test_a_weak_token_is_refused(get_error_line, monkeypatch, token):
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    assert "at least 16" in get_error_line()


def test_without_the_extra_the_error_names_what_to_install():
    result = run_python(f"import sys; sys.modules['uvicorn'] = None; {MAIN}", "serve", "--model_dir=m", "--port=0")
    assert (result.returncode, result.stderr.count("\n"), ".[serve]" in result.stderr) == (2, 1, True)
