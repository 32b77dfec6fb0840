"""`rapoa ui` and the report in a real browser. The model is scripted."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import urllib3

pytestmark = pytest.mark.slow
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page(rapoa, hostile):
    """After a short optimization, in which every text of the model's holds markup."""
    from playwright.sync_api import expect, sync_playwright

    job = "optimize smoke --cycles 1 --seeds 500-503 --set threshold=-inf --set max_steps=3 --model scripted --out tour"
    assert rapoa(*job.split(), "--api-base", hostile.url)[0] == 0
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.route(lambda address: not address.startswith(("http://127.0.0.1:", "file:")), lambda route: route.abort())
        yield page
        page.screenshot(path="last.png")  # to see where a failure was
        assert hostile.beacon not in asked and not page.locator("img[src*=beacon]").count()


@contextmanager
def ui(port, wait_for):
    with subprocess.Popen([Path(sys.executable).with_name("rapoa"), "ui", "--port", str(port)]) as process:
        try:
            wait_for(f"http://127.0.0.1:{port}/health", process)
            yield process
        finally:
            process.terminate()


def test_the_ui_leads_from_the_outcomes_to_an_episodes_steps_and_restarts_at_once(page, free_port, wait_for):
    from playwright.sync_api import expect

    url = f"http://127.0.0.1:{free_port}"
    with ui(free_port, wait_for):
        page.set_viewport_size({"width": 1600, "height": 1000})
        page.goto(url)
        expect(page.get_by_role("columnheader", name="gain_low").first).to_be_visible()
        expect(tour := page.get_by_role("link", name="tour", exact=True)).to_be_visible()
        tour.click()
        expect(page.get_by_text("unseen examples the score went")).to_be_visible()
        page.get_by_role("link", name="candidate 1").first.click()
        expect(page.get_by_text("accepted").first).to_be_visible()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("diff.txt").first.click()
        expect(page.get_by_text(", note").first).to_be_visible()
        page.get_by_role("tab", name="Traces").click()
        expect(page.get_by_text("Error", exact=True).first).to_be_visible()
        page.get_by_text("tr-").first.click()
        expect(page.get_by_text("step 1", exact=True).first).to_be_visible()
        expect(page.get_by_text("Reach the target.").first).to_be_visible()
        page.wait_for_timeout(1000)
        page.get_by_role("tab", name="Attributes").click()
        expect(page.get_by_text("You are the eyes").first).to_be_visible()
        assert urllib3.request("GET", url, headers={"Host": "elsewhere.example"}).status == 403
    with ui(free_port, wait_for):
        assert urllib3.request("GET", url).status == 200


def test_the_report_fits_a_phone(page, rapoa):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(Path(rapoa("report", "--json")[1]["page"]).resolve().as_uri())
    headline = page.locator("article").first.bounding_box()
    assert headline["y"] + headline["height"] < 700 and "gain" in page.locator("article").first.inner_text()
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
