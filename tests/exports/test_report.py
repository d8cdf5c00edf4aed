"""report.json, and report.html in a browser."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait
from support import report

from recon import pipelines
from recon.core import Inventory
from recon.plugins.source.auto import Auto

MARKUP = "<img src=x onerror=document.title='ran'>$data<!--<script>"


@pytest.fixture
def browser(tmp_path):
    if not (shutil.which("chromium") and shutil.which("chromedriver")):
        pytest.skip("chromium and chromedriver are not on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = "headless disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
    flags += " use-angle=swiftshader enable-unsafe-swiftshader window-size=1200,900"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    for flag in [*flags.split(), f"user-data-dir={tmp_path / 'profile'}"]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def test_the_facts_of_a_sound_run(finished):
    facts = report(finished)
    assert (facts["verdict"], facts["registered"], facts["left_out"], facts["advice"]) == ("sound", 10, [], [])
    assert facts["points"] == len(pipelines.load(finished).tracks)
    assert facts["run"]["steps"][4]["options"]["local_size"] == 24
    assert "recon-sfm" in facts["run"]["versions"]


def test_the_page_draws_the_model_and_keeps_names_as_text(photos, browser, monkeypatch):
    read = Auto.run
    rows = Inventory.of(["a.cr2", f"{MARKUP}.cr2"], reason="it is a RAW file")
    monkeypatch.setattr(Auto, "run", lambda *arguments: read(*arguments).replace(inputs=rows))
    (photos / "000009.jpg").rename(photos / f"z{MARKUP}.jpg")
    (photos / f"{MARKUP}.png").touch()
    pipelines.run("gluemap-fast", photos)
    browser.get((photos / "recon/report.html").as_uri())
    WebDriverWait(browser, 60).until(lambda _: browser.find_elements("css selector", "#scene canvas"))
    assert f"{MARKUP}.png" in browser.find_element("id", "unregistered").text
    assert browser.find_element("id", "files").text == f"a.cr2, {MARKUP}.cr2 it is a RAW file"
    assert browser.execute_script("return byId('scene').data[0].x.length") > 500

    first = browser.find_element("id", "photo").get_attribute("src")
    browser.execute_script("byId('scene').emit('plotly_click', {points: [{pointNumber: 9}]})")
    assert browser.find_element("id", "caption").text.startswith(f"z{MARKUP}.jpg")
    assert browser.find_element("id", "photo").get_attribute("src") != first
    assert browser.title == "recon report"
    assert not [entry for entry in browser.get_log("browser") if entry["level"] == "SEVERE"]
