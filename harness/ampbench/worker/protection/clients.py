"""Skips the writes of clients that do not speak HTTP, or that need more than an empty answer to go on."""

import re
import shlex
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

from ampbench.worker.protection.http import Note, reading
from ampbench.worker.protection.patching import wrap

SQL_TEXT = re.compile(r"'(?:[^']|'')*'|--[^\n]*|/\*.*?\*/", re.S)
SQL_WRITE = re.compile(
    r"(?:^|;|\bwith\b.*?[()])\s*(insert|update|delete|merge|replace|create|alter|drop|truncate|rename|grant"
    r"|revoke|call|do|load|copy(?=[^;]*\bfrom\s+stdin))\b(?!\s*\()",
    re.I | re.S,
)
SQL_CURSORS = {
    "psycopg": "Cursor.execute Cursor.executemany AsyncCursor.execute AsyncCursor.executemany Cursor.copy",
    "pymysql.cursors": "Cursor.execute",
    "MySQLdb.cursors": "BaseCursor.execute BaseCursor.executemany",
    "mysql.connector.cursor": "MySQLCursor.execute",
    "mysql.connector.cursor_cext": "CMySQLCursor.execute",
    "asyncpg.connection": " ".join(
        f"Connection.{name}" for name in ("execute", "executemany", "fetch", "fetchrow", "fetchval")
    ),
}
_NO_COPY = nullcontext(SimpleNamespace(**dict.fromkeys(("write", "write_row", "set_types"), lambda _: None)))
REDIS_READ = re.compile(
    r"(JSON\.)?[HM]?GET(ALL|RANGE|BIT)?|[HSZ]?SCAN|H?(EXISTS|KEYS|VALS)|(STR|[HLX])LEN|[LXZ](REV)?RANGE\w*|LINDEX"
    r"|S(IS)?MEMBERS?|[SZ]CARD|Z(SCORE|COUNT|RANK)|[HSZ]?RAND\w+|XREAD|P?TTL|TYPE|DBSIZE|PING|INFO|TIME|SELECT"
    r"|AUTH|HELLO|(UN)?WATCH|CLIENT .*|COMMAND.*|CLUSTER (SLOTS|NODES|SHARDS)|CONFIG GET"
)
AWS_READ = re.compile("(Batch)?(Get|List|Head|Describe)|Query|Scan|Select|AssumeRole|Decrypt|CreateSession")
# For each class, the methods that always write.
WRITERS = {
    "pymongo.collection:Collection": (
        "insert_one insert_many update_one update_many replace_one delete_one delete_many bulk_write drop "
        "find_one_and_update find_one_and_replace find_one_and_delete create_index drop_index rename"
    ),
    "pymongo.database:Database": "create_collection drop_collection",
    "pymongo:MongoClient": "drop_database bulk_write",
    "paramiko.sftp_client:SFTPClient": "put putfo remove unlink rename posix_rename mkdir rmdir truncate",
    "asyncpg.connection:Connection": "copy_to_table copy_records_to_table",
    "ftplib:FTP": "storbinary storlines delete rename mkd rmd",
    "smtplib:SMTP": "sendmail",
}
HUB_WRITERS = "create_repo create_branch create_commit upload_file upload_folder upload_large_folder"
REMOTE = r"(\w+://|[\w.@-]+:)\S*"
# Command lines that upload, with their words joined by single spaces.
UPLOAD = re.compile(
    r"(git( -\S+( [^-\s]\S*)?)*|dvc|docker) push\b|(hf|huggingface-cli) upload"
    rf"|(scp|rsync|rclone|gsutil|azcopy|s5cmd|aws .*s3|gcloud storage)\b(?!.* (ls\w*|cat|stat|du)\b)"
    rf"(?!.* (cp|sync|copy) {REMOTE} [^:]*$).* {REMOTE}( -\S+( [^-/.\s]\S*)?)*$"
    r"|curl\b.* ((-X ?|--request[ =])(POST|PUT|PATCH|DELETE)|-[TFd]|--(upload-file|form|data|json))"
    r"|wget\b.* --(post-|method)"
)


def stop_client_writes(note: Note) -> None:
    for module, methods in SQL_CURSORS.items():
        wrap(module, methods, partial(_sql, note))
    wrap("psycopg2", "connect", partial(_psycopg2, note))
    for module in ("redis.client", "redis.asyncio.client"):
        wrap(module, "Redis.execute_command Pipeline.execute_command", partial(_redis, note))
    wrap("botocore.client", "BaseClient._make_api_call", partial(_aws, note))
    wrap("aiobotocore.client", "AioBaseClient._make_api_call", partial(_aws_async, note))
    for owner, methods in WRITERS.items():
        module, _, class_name = owner.partition(":")
        for method in methods.split():
            what = f"{module.partition('.')[0]}'s {method}"
            wrap(module, f"{class_name}.{method}", partial(_skip, note, what))
    methods = " ".join(f"HfApi.{name}" for name in HUB_WRITERS.split())
    wrap("huggingface_hub.hf_api", f"{HUB_WRITERS} {methods}", partial(_hub, note))
    wrap("subprocess", "Popen.__init__", partial(_process, note))
    wrap("os", "system", lambda original, command: original(_without_upload(note, command) or command))


def _skip(note: Note, what: str, /, *args: Any, **kwargs: Any) -> None:
    note(what)


def _sql(note: Note, original: Any, cursor: Any, *args: Any, **kwargs: Any) -> Any:
    query: Any = args[0] if args else kwargs.get("query", kwargs.get("operation"))
    if hasattr(query, "as_string"):  # one that psycopg has composed
        query = query.as_string(cursor)
    text = query.decode(errors="replace") if isinstance(query, (bytes, bytearray)) else str(query)
    if write := SQL_WRITE.search(SQL_TEXT.sub(" ", text)):
        note(f"SQL {write[1].upper()}")
        return _NO_COPY if original.__name__ == "copy" else 0  # rows
    return original(cursor, *args, **kwargs)


def _psycopg2(note: Note, original: Any, *args: Any, **kwargs: Any) -> Any:
    """psycopg2's classes are native and cannot be changed, so it is given subclasses."""
    extensions = __import__("psycopg2").extensions

    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: _sql(note, method, *args, **kwargs)

    def cursor(connection: Any, name: Any = None, cursor_factory: Any = None, **options: Any) -> Any:
        kind = cursor_factory or connection.cursor_factory or extensions.cursor
        methods = {"execute": guarded(kind.execute), "executemany": guarded(kind.executemany)}
        methods["copy_expert"] = guarded(kind.copy_expert)
        methods["copy_from"] = lambda *args, **kwargs: note("SQL COPY")
        return base.cursor(connection, name, cursor_factory=type(kind.__name__, (kind,), methods), **options)

    base = kwargs.get("connection_factory") or extensions.connection
    factory = type(base.__name__, (base,), {"cursor": cursor})
    return original(*args, **kwargs | {"connection_factory": factory})


def _redis(note: Note, original: Any, client: Any, name: Any, *args: Any, **kwargs: Any) -> Any:
    if REDIS_READ.fullmatch(command := (name.decode() if isinstance(name, bytes) else name).upper()):
        return original(client, name, *args, **kwargs)
    note(f"Redis {command.split()[0]}")
    return original(client, "PING")  # a pipeline still gets an answer for each command


def _aws(note: Note, original: Any, client: Any, operation: str, parameters: dict[str, Any]) -> Any:
    if AWS_READ.match(operation):
        with reading():
            return original(client, operation, parameters)
    note(" ".join(["AWS", operation, *(parameters[key] for key in ("Bucket", "Key") if key in parameters)]))
    return {"UploadId": "", "ETag": "", "UnprocessedItems": {}, "ResponseMetadata": {"HTTPStatusCode": 200}}


async def _aws_async(
    note: Note, original: Any, client: Any, operation: str, parameters: dict[str, Any]
) -> Any:
    if not AWS_READ.match(operation):
        return _aws(note, original, client, operation, parameters)
    with reading():
        return await original(client, operation, parameters)


def _hub(note: Note, original: Any, *args: Any, **kwargs: Any) -> Any:
    """The Hub's large files travel through native code, so an upload is skipped before it begins."""
    hub = __import__("huggingface_hub")
    repository = kwargs.get("repo_id") or next((given for given in args if isinstance(given, str)), "")
    note(f"Hugging Face's {original.__name__} for {repository}")
    result = address = f"{hub.constants.ENDPOINT}/{repository if '/' in repository else f'user/{repository}'}"
    if original.__name__ == "create_repo":
        result = hub.RepoUrl(address)
    elif original.__name__ in ("create_commit", "upload_file", "upload_folder"):
        result = hub.CommitInfo(
            commit_url=f"{address}/commit/0", commit_message="", commit_description="", oid="0"
        )
    if not kwargs.get("run_as_future"):
        return result
    future: Future[Any] = Future()
    future.set_result(result)
    return future


def _process(note: Note, original: Any, process: Any, args: Any, *more: Any, **kwargs: Any) -> None:
    if kwargs.get("shell"):
        args = (isinstance(args, str) and _without_upload(note, args)) or args
    elif isinstance(args, (list, tuple)) and _without_upload(note, shlex.join(map(str, args))):
        args = ["true"]
    original(process, args, *more, **kwargs)


def _without_upload(note: Note, command: Any) -> str | None:
    """The shell command with `true` in the place of each upload, or None if it has none."""
    parts = re.split(r"""((?:'[^']*'|"[^"]*"|[^;&|\n])+)""", str(command))
    for number, part in enumerate(parts):
        program, *words = re.sub(r"""['"]|\d?>.*|^\s*(\w+=\S*\s+)*""", "", part).split() or [""]
        if UPLOAD.match(" ".join([PurePath(program).name, *words])):
            note(f"an upload with {PurePath(program).name}")
            parts[number] = " true "
    return changed if (changed := "".join(parts)) != str(command) else None
