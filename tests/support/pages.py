"""Drives headless Chromium as a person would."""

import contextlib
import os
import shutil

from playwright.sync_api import expect, sync_playwright
from stomp_clients import HOST

PATIENCE = 40_000  # in milliseconds, for a busy machine


@contextlib.contextmanager
def launch_chromium():
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which(os.environ.get("CHROMIUM", "chromium")),
            args=[
                "--no-proxy-server",
                f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
            ],
        )


@contextlib.contextmanager
def strict_page(chromium, **options):
    """Fails if a script throws, or the content security policy has to step in."""
    faults = []

    def note(message):
        if "Security Policy" in message.text or "Trusted" in message.text:
            faults.append(message.text)

    with chromium.new_context(reduced_motion="reduce", **options) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", note)
        yield page
    assert faults == []
