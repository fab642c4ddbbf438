"""The HTTP server on loopback: checks the Host header, and turns each GET into a page, JSON or CSV."""

import asyncio
import re
import signal
import socket
from collections.abc import Awaitable, Callable, Collection, Generator
from dataclasses import replace
from functools import partial
from importlib.resources import files
from itertools import islice

from aiohttp import web

from tenantry.admin.audit.coverage import NoRecord
from tenantry.admin.audit.listings import LISTINGS, ask
from tenantry.admin.audit.question import Question, as_meant
from tenantry.admin.audit.rows import KEYS, Answer, Row, json_lines, watcher_rows
from tenantry.admin.audit.spreadsheet import Sheet
from tenantry.admin.diagnosis.record import Stores
from tenantry.admin.web import operating
from tenantry.admin.web.pages import PAGERS, PAGES, Table, Visit, view
from tenantry.admin.web.rendering import render
from tenantry.model.errors import TenantryError, Unavailable, UsageError
from tenantry.model.names import quoted
from tenantry.process.clock import SYSTEM_CLOCK

_HOST = "127.0.0.1"
# With any port, since `kubectl port-forward` may use another. A page elsewhere can point its own name at loopback.
_OWN_NAMES = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_FILES = {"style.css": "text/css", "icon.svg": "image/svg+xml"}
_WATCHERS_SECONDS = 10
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise TenantryError(f"cannot listen on {_HOST}:{port}: {error.strerror}; give another --port") from error


async def serve(stores: Stores, port: int, listening: Callable[[str], None]) -> None:
    """Until SIGTERM or cancellation. `listening` is given the URL."""
    listener = listen(port)
    site, app = _Site(stores), web.Application(middlewares=[_guard])
    app.on_response_prepare.append(_add_headers)
    app.add_routes(web.get(f"/api/v1/{name}", partial(site.operate, name)) for name in operating.ANSWERS)
    for page, (path, _, _) in PAGES.items():
        app.router.add_get(path, partial(site.page, page))
    app.router.add_get("/api/v1/{listing:[a-z]+}{csv:(?:\\.csv)?}", site.listing)
    app.router.add_get("/static/{name}", _static)
    runner, stopped = web.AppRunner(app, access_log=None, shutdown_timeout=1), asyncio.Event()
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
        listening(f"http://{_HOST}:{listener.getsockname()[1]}")
        await stopped.wait()
    finally:
        await runner.cleanup()


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _OWN_NAMES.fullmatch(request.headers.get("Host", "")):
        return web.json_response({"error": "this server answers only as 127.0.0.1 or localhost"}, status=421)
    try:
        return await handler(request)
    except web.HTTPException as error:
        status, message = error.status, "there is no such page" if error.status == 404 else "this server only reads"
    except TenantryError as error:
        kinds = ((UsageError, 400), (NoRecord, 404), (Unavailable, 503), (TenantryError, 409))
        status, message = next(code for kind, code in kinds if isinstance(error, kind)), str(error)
    if request.path.startswith("/api/"):
        return web.json_response({"error": message}, status=status)
    text = render("error", installation="", message=message, path=request.path, texts=dict(request.query))
    return web.Response(text=text, status=status, content_type="text/html")


async def _static(request: web.Request) -> web.Response:
    if (name := request.match_info["name"]) not in _FILES:
        raise web.HTTPNotFound
    return web.Response(text=(files(__package__) / "static" / name).read_text(), content_type=_FILES[name])


def _texts(request: web.Request, keys: Collection[str]) -> dict[str, str]:
    """A mistyped filter is refused, since its answer would look complete."""
    for key in request.query:
        if key not in keys or len(request.query.getall(key)) > 1:
            raise UsageError(f"{quoted(key)} is given twice, or is not one of {', '.join(keys)}")
    return dict(request.query)


class _Site:
    """Each request connects anew, so an outage ends when the server is back."""

    def __init__(self, stores: Stores) -> None:
        self._stores = stores

    async def page(self, name: str, request: web.Request) -> web.StreamResponse:
        """The page or, with `export=TABLE.csv` or `.json`, one of its tables."""
        # A form sends its empty fields too.
        given = _texts(request, (*PAGES[name][2], *PAGERS, "export"))
        texts = {key: text.strip() for key, text in given.items() if text.strip()}
        table, _, form = texts.pop("export", "").partition(".")
        names = {key: text.strip("/").lower() for key, text in request.match_info.items()}
        asked = Question.of(as_meant(texts) | names)
        watchers = await self._watchers() if name == "watchers" else []

        def look() -> str | Answer:
            with self._stores.database() as database:
                now = SYSTEM_CLOCK.now()
                context, answer = view(name, Visit(database, asked, texts, now, watchers))
                if not table:
                    context |= {"installation": self._stores.installation, "now": now, "answer": answer}
                    return render(name, path=request.path, texts=texts, asked=asked, **context)
            if not isinstance(found := context.get(table), Table) or form not in ("csv", "json"):
                raise UsageError(f"export {quoted(given['export'])} is no table of this page, with .csv or .json")
            return replace(answer, rows=found.rows, keys=found.keys)

        if isinstance(seen := await asyncio.to_thread(look), str):
            return web.Response(text=seen, content_type="text/html")
        return await _stream(request, table, form, self._lines(seen, form))

    async def _watchers(self) -> list[Row]:
        try:
            async with asyncio.timeout(_WATCHERS_SECONDS), self._stores.log(False) as log:
                return watcher_rows(await log.heartbeats.read(), log.clock.now())
        except TimeoutError:
            raise Unavailable(f"NATS did not answer in {_WATCHERS_SECONDS} s") from None

    async def listing(self, request: web.Request) -> web.StreamResponse:
        name, form = request.match_info["listing"], "csv" if request.match_info["csv"] else "json"
        if name not in (*LISTINGS, "watchers"):
            raise web.HTTPNotFound
        texts = self._ours(_texts(request, ("installation", *(LISTINGS[name].keys if name in LISTINGS else ()))))
        if name in LISTINGS:
            lines = self._from_sql(name, Question.of(as_meant(texts) if name == "review" else texts), form)
        else:
            lines = self._lines(Answer(await self._watchers(), keys=KEYS[name]), form)
        return await _stream(request, name, form, lines)

    async def operate(self, name: str, request: web.Request) -> web.Response:
        """Each answer has a thread and an event loop of its own, so that a long one holds up no page."""
        texts = self._ours(dict(request.query))
        body = await asyncio.to_thread(asyncio.run, operating.ANSWERS[name](self._stores, texts))
        return web.Response(body=body, content_type="application/json", headers={"Content-Encoding": "gzip"})

    def _ours(self, texts: dict[str, str]) -> dict[str, str]:
        """The texts without `installation`, which has to be this one."""
        if texts.pop("installation", self._stores.installation) != self._stores.installation:
            raise UsageError(f"this server has the records of the installation {self._stores.installation}")
        return texts

    def _from_sql(self, name: str, asked: Question, form: str) -> Generator[str, None, None]:
        with self._stores.database() as database:
            yield from self._lines(ask(name, database, asked), form)

    def _lines(self, answer: Answer, form: str) -> Generator[str, None, None]:
        is_csv, name = form == "csv", self._stores.installation
        yield from Sheet(answer.keys, answer.notice).lines(answer) if is_csv else json_lines(answer, name)


async def _stream(request: web.Request, name: str, form: str, lines: Generator[str, None, None]) -> web.StreamResponse:
    """An error in the first part gets its own status. A later one cuts the connection, so nothing looks whole."""

    def part() -> bytes:
        return "".join(islice(lines, 500)).encode()

    is_csv = form == "csv"
    response = web.StreamResponse(
        headers={"Content-Disposition": f'attachment; filename="{name}.csv"'} if is_csv else {}
    )
    response.content_type, response.charset = "text/csv" if is_csv else "application/json", "utf-8"
    data = await asyncio.to_thread(part)
    try:
        await response.prepare(request)
        while data and request.method != "HEAD":
            await response.write(data)
            data = await asyncio.to_thread(part)
    except (TenantryError, ConnectionError):
        if request.transport:
            request.transport.abort()
    finally:
        await asyncio.to_thread(lines.close)
    return response
