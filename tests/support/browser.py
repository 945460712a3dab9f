"""Real Chromium, pointed at a file."""

from contextlib import contextmanager
from dataclasses import dataclass, field

from playwright.sync_api import Page, sync_playwright

from tests.support.tools import require

_QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@dataclass
class Visit:
    page: Page
    #: Console errors and warnings, uncaught exceptions, dialogs, and requests for anything else.
    trouble: list = field(default_factory=list)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require("chromium"), args=_QUIET)
        try:
            yield browser
        finally:
            browser.close()


def visit(browser, path, width=1280, **options):
    page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, **options)
    page.set_default_timeout(90_000)
    seen = Visit(page)
    own = (path.as_uri(), "data:", "blob:")
    page.on("console", lambda m: m.type in ("error", "warning") and seen.trouble.append(m.text))
    page.on("pageerror", seen.trouble.append)
    page.on("dialog", lambda dialog: (seen.trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith(own) or seen.trouble.append(r.url))
    page.goto(path.as_uri())
    page.wait_for_selector(".timeline .main-svg")
    return seen
