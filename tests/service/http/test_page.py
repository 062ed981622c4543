"""The capability page, /docs and other sites' pages, in headless Chromium."""

import contextlib
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect, sync_playwright

from support.monitoring import host_scheduler, metric
from support.pictures import opened as open_picture
from support.pictures import saved
from support.programs import ROOT, require
from support.server import PATIENCE, serving
from transom.backends.device import UnsupportedError
from transom.backends.reference import ReferenceDevice
from transom.ops.registry import KERNELS
from transom.runtime.scheduler import DevicePool, Scheduler
from transom.runtime.scheduler.pool import default_opener

MARKUP = "<img src=x onerror=\"document.title='run'\">'$(touch run)"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-sync", "--disable-background-networking"]
# One name leads to loopback, as after DNS rebinding, and no other is looked up.
QUIET += ["--host-resolver-rules=MAP site.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
QUIET += ["--no-proxy-server"]


class Oddly(ReferenceDevice):
    name = MARKUP

    def prepare(self, call):
        if call.outputs[0].dtype == "u32" and call.operation.name == "add":
            raise UnsupportedError("it has no such unit")
        return super().prepare(call)


@pytest.fixture(scope="module")
def server():
    pool = DevicePool({"cpu": default_opener("cpu"), "reference": lambda: [Oddly()]})
    with serving(Scheduler(pool), api_keys="hunter2") as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "chromium is not on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=QUIET) as launched,
    ):
        yield launched


@contextlib.contextmanager
def opened(browser, server, path=""):
    """A page that may ask nothing of any other host, break no policy and raise no error."""
    with browser.new_page(viewport={"width": 1280, "height": 1000}) as page:
        faults, ours = [], (server.url, "data:", "blob:")
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: sent.url.startswith(ours) or faults.append(sent.url))
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.goto(server.url + path)
        yield page
        assert faults == []


@pytest.fixture(scope="module")
def page(browser, server):
    """The capability page, after signing in."""
    with opened(browser, server) as page:
        for key, complaint in (("wrong", "needs a key"), ("hunter2", "the key is wrong")):
            expect(page.locator("#status")).to_contain_text(complaint)
            expect(page.locator("main")).to_be_hidden()
            page.fill("#key", key)
            page.press("#key", "Enter")
        expect(page.locator("#verdict")).to_contain_text("Valid")
        yield page


def run_shown(page, selector, directory):
    environment = {"PATH": os.environ["PATH"], "TRANSOM_API_KEY": "hunter2"}
    line = page.inner_text(selector)
    assert "hunter2" not in line
    return subprocess.run(
        line, shell=True, cwd=directory, env=environment, check=True, capture_output=True
    ).stdout


def test_it_shows_the_devices_and_every_type_combination(page):
    expect(page.locator("#devices tr", has_text="cpu:0")).to_contain_text("healthy")
    expect(page.locator("#devices tr", has_text="gles")).to_contain_text("it is turned off")
    rows = page.locator("#kernels tr:has(td):visible")
    expect(rows).to_have_count(sum(len(kernel.types) for kernel in KERNELS.values()))
    page.fill("#filter", "ADD u32")
    cells = page.locator("#kernels [title=add] td:visible")
    expect(cells).to_have_text(["u32, u32 → u32", "yes", "no"])
    expect(page.locator("#kernels [title=subtract]")).to_be_hidden()
    page.fill("#filter", "")


def test_every_kernels_form_starts_out_valid(page):
    verdicts = page.evaluate("""async () => {
        const verdicts = {};
        for (const name of kernels.keys()) {
            await choose(name);
            verdicts[name] = document.querySelector("#verdict").textContent;
        }
        return verdicts;
    }""")
    assert list(verdicts) == list(KERNELS)
    assert {name: text for name, text in verdicts.items() if not text.startswith("Valid")} == {}


def test_the_curl_lines_do_what_the_form_says(page, tmp_path):
    page.get_by_role("button", name="add", exact=True).click()
    for name, dtype, shape in (("a", "f32", "2 x 3"), ("b", "u8", "3")):
        page.select_option(f"[name='{name}.dtype']", dtype)
        page.fill(f"[name='{name}.shape']", shape)
    expect(page.locator("#verdict")).to_contain_text("cast b to f32")
    page.select_option("[name='a.dtype']", "u8")
    page.select_option("[name='out.dtype']", "u8")
    page.select_option("[name=policy]", "wrap")
    expect(page.locator("#verdict")).to_contain_text("out: u8 [2, 3]")
    verdict = json.loads(run_shown(page, "#curl-validate", tmp_path))
    assert verdict["outputs"] == {"out": {"dtype": "u8", "shape": [2, 3]}}
    np.save(tmp_path / "a.npy", np.full((2, 3), 200))
    np.save(tmp_path / "b.npy", [1, 56, 57])
    run_shown(page, "#curl-run", tmp_path)
    assert np.load(tmp_path / "out.npy").tolist() == [[201, 0, 1]] * 2


def test_a_refused_curl_line_saves_nothing(page, tmp_path):
    page.select_option("#kernel", "add")
    for name in "ab":
        (tmp_path / f"{name}.npy").write_text("no array")
    with pytest.raises(subprocess.CalledProcessError):
        run_shown(page, "#curl-run", tmp_path)
    assert not (tmp_path / "out.npy").exists()


def test_tensors_can_be_added_and_are_numbered_without_gaps(page):
    page.select_option("#kernel", "concatenate")
    page.get_by_role("button", name="Add a tensor").click()
    page.fill("#configuration [name=axis]", "0")
    for index, size in enumerate((1, 2, 4)):
        page.select_option(f"[name='tensors.{index}.dtype']", "u8")
        page.fill(f"[name='tensors.{index}.shape']", str(size))
    expect(page.locator("#verdict")).to_contain_text("out: u8 [7]")
    page.select_option("[name='tensors.0.dtype']", "")
    expect(page.locator("#verdict")).to_contain_text("out: u8 [6]")
    expect(page.locator("#curl-run")).not_to_contain_text("tensors.2")


def test_the_fields_are_described(page):
    page.select_option("#kernel", "resize")
    kernel = KERNELS["resize"]
    for text in (kernel.inputs[0].doc, *(each.schema()["description"] for each in kernel.params)):
        expect(page.locator("#arguments")).to_contain_text(text)


def test_waiting_a_lost_connection_and_a_stale_key_are_no_verdicts(page):
    verdict, held = page.locator("#verdict"), []
    page.select_option("#kernel", "add")
    expect(verdict).to_contain_text("Valid")
    page.route("**/validate?*", lambda route: held.append(route), times=1)
    page.get_by_role("button", name="Validate").click()
    expect(verdict).to_have_text("Checking…")
    while not held:
        page.wait_for_timeout(10)
    held[0].abort()
    expect(verdict).to_contain_text("Cannot reach the server")
    page.evaluate("document.querySelector('#key').value = 'revoked'")
    page.get_by_role("button", name="Validate").click()
    expect(verdict).to_contain_text("Enter a key")
    page.fill("#key", "hunter2")
    page.press("#key", "Enter")
    expect(verdict).to_contain_text("Valid")


DROP = """([bytes, name]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def test_a_dropped_picture_gives_a_picture_and_its_curl_line(page, tmp_path):
    photo = tmp_path / 'my "cat", it\'s; $(touch run).jpg'
    photo.write_bytes(saved(np.load(ROOT / "examples/photos/cat.npy"), "JPEG"))
    page.select_option("#kernel", "add")
    page.evaluate(DROP, [list(photo.read_bytes()), photo.name])
    page.select_option("#kernel", "resize")
    expect(page.locator("#result img")).to_have_js_property("naturalWidth", 320)
    page.fill("[name=size]", "160,240")
    expect(page.locator("#result img")).to_have_js_property("naturalWidth", 240)
    page.screenshot(path=tmp_path / "page.png", full_page=True)
    assert json.loads(run_shown(page, "#curl-validate", tmp_path))["valid"]
    run_shown(page, "#curl-run", tmp_path)
    assert open_picture((tmp_path / "out.png").read_bytes()).size == (240, 160)
    page.select_option("#kernel", "histogram")
    expect(page.locator("#result")).not_to_be_empty()
    page.get_by_role("button", name="Remove file").click()
    expect(page.locator("#result")).to_be_empty()


def test_a_fresh_page_shows_what_kernels_make_of_a_photograph(browser, tmp_path):
    photo = tmp_path / "cat.jpg"
    shutil.copy(ROOT / "examples/photos/cat.jpg", photo)
    with serving(host_scheduler()) as server, opened(browser, server) as page:
        expect(page.locator("#verdict")).to_contain_text("Valid")
        page.evaluate(DROP, [list(photo.read_bytes()), photo.name])
        picture = page.locator("#result :is(img, canvas)")
        expect(picture).to_be_in_viewport(ratio=1)
        for kernel in ("canny", "harris_score", "sobel", "add", "filter2d", "warp"):
            page.select_option("#kernel", kernel)
            expect(picture).to_be_in_viewport(ratio=1)
            page.screenshot(path=tmp_path / f"{kernel}.png")
        page.fill("[name='matrix.values']", "[[1, 0, 7], [0, 1, 0]]")
        expect(picture).to_be_visible()
        run_shown(page, "#curl-run", tmp_path)
    shifted = np.asarray(open_picture((tmp_path / "out.png").read_bytes()))
    assert np.array_equal(shifted[:, :-7], np.asarray(open_picture(photo.read_bytes()))[:, 7:])


def test_text_from_users_and_drivers_stays_text(page, tmp_path):
    page.select_option("#kernel", "add")
    page.fill("[name='a.shape']", "<b>'`>run`")
    expect(page.locator("#verdict")).to_contain_text("<b>'`>run`")
    expect(page.locator("#devices")).to_contain_text(MARKUP)
    assert page.locator("main img, #verdict b").count() == 0
    assert not json.loads(run_shown(page, "#curl-validate", tmp_path))["valid"]
    assert not list(tmp_path.iterdir())


def test_docs_takes_a_key_and_runs_a_kernel_with_no_other_host(browser, server):
    with opened(browser, server, "/docs") as docs:
        docs.click("button.authorize")
        docs.fill(".auth-container input", "hunter2")
        docs.click(".auth-btn-wrapper .authorize")
        docs.click(".btn-done")
        docs.click("#operations-add-run_add .opblock-summary-control")
        docs.click(".try-out__btn")
        docs.click("button.execute")
        expect(docs.locator(".live-responses-table")).to_contain_text('"outputs"')


UPLOAD = """async ([url, options]) => {
    const body = JSON.stringify({dtype: "u8", data: [1]});
    const reply = await fetch(url + "/v1/tensors", {method: "POST", body, ...options});
    return [reply.status, reply.headers.has("x-request-id")];
}"""


def test_another_sites_page_stores_nothing_unless_it_is_listed(browser, server, tmp_path):
    site = f"{server.url}/healthz"  # a page of another origin, without a policy of its own
    with browser.new_page() as page:
        with serving(host_scheduler(), store=str(tmp_path)) as default:
            for address in (site, "data:text/html,its origin is null"):
                page.goto(address)
                with contextlib.suppress(PlaywrightError):  # Chromium itself may stop it
                    page.evaluate(UPLOAD, [default.url, {"mode": "no-cors"}])
            assert metric(default.http, "transom_rejections_total", code="forbidden") >= 1
            assert page.goto(default.url.replace("127.0.0.1", "site.test")).status == 403
            assert page.evaluate(UPLOAD, ["", {}]) == [403, True]
        assert not list(tmp_path.iterdir())
        with serving(host_scheduler(), api_keys="key", cors_origins=server.url) as sharing:
            page.goto(site)
            keyed = {"headers": {"authorization": "Bearer key"}}
            assert page.evaluate(UPLOAD, [sharing.url, keyed]) == [200, True]
