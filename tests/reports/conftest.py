"""Headless browsers, which open only local files."""

import shutil

import pytest

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    from playwright.sync_api import sync_playwright

    names = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}[request.param]
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, f"put {request.param} on PATH"
    with sync_playwright() as playwright:
        if request.param == "chromium":
            launched = playwright.chromium.launch(executable_path=path, args=FLAGS)
        else:  # this channel drives an ordinary Firefox
            launched = playwright.firefox.launch(executable_path=path, channel="moz-firefox")
        yield launched
        launched.close()


@pytest.fixture
def chromium_only(request):
    if request.node.callspec.params["browser"] != "chromium":
        pytest.skip("Playwright cannot make Firefox do this")


@pytest.fixture
def visit(browser):
    """Open a page, or a result's report. Any request, error or dialogue fails the test."""
    pages, events = [], []

    def open_page(path, state="", width=1280, **settings):
        address = (path / "report.html" if path.is_dir() else path).as_uri()
        page = browser.new_page(viewport={"width": width, "height": 800}, **settings)
        page.set_default_timeout(15_000)
        page.on("request", lambda sent: sent.url.startswith((address, "data:")) or events.append(sent.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what, event=event: events.append(f"{event}: {what}"))
        page.goto(address + state)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert events == []
