"""The dashboard behind nginx, under a path prefix."""

import json
import shlex

import httpx
from playwright.sync_api import expect

from tests.support.dashboard import get_card, get_page_url, get_tile, submit_prediction
from tests.support.nginx import run_nginx
from tests.support.rows import make_learn_body


def test_page_stays_under_prefix_and_is_not_cached(server, trained, open_page, tmp_path):
    with run_nginx(tmp_path, server.url) as proxy_url:
        page = open_page(get_page_url(trained).replace(server.url, proxy_url))
        expect(get_tile(page, "Rows learned")).to_contain_text("200")
        trained.post("/learn", json=make_learn_body(1, 30))
        expect(get_card(page, "Confusion matrix")).to_contain_text("The last 30 rows")
        submit_prediction(page)
        expect(get_card(page, "Inputs")).to_contain_text("The last 1 predicted row")
        urls = page.evaluate("performance.getEntriesByType('resource').map((entry) => entry.name)")
        assert all(url.startswith(f"{proxy_url}/") for url in urls)
        assert page.get_by_role("link", name="API").evaluate("(a) => a.href") == f"{proxy_url}/docs"


def test_page_with_root_path_and_api_key(start_threaded_server, open_page, tmp_path_factory):
    upstream = start_threaded_server(root_path="/ml", api_key="full-key").url
    with run_nginx(tmp_path_factory.mktemp("nginx"), upstream) as proxy_url:
        page = open_page(proxy_url)  # nginx redirects to add the slash.
        page.get_by_label("Key", exact=True).fill("full-key")
        page.keyboard.press("Enter")
        _, url, *_, body = shlex.split(page.locator("pre").first.inner_text())
        assert url == f"{proxy_url}/learn"
        headers = {"Authorization": "Bearer full-key"}
        httpx.post(url, json=json.loads(body), headers=headers, trust_env=False).raise_for_status()
        expect(get_tile(page, "Rows learned")).to_contain_text("2 None scored yet")
    expect(page.get_by_role("status")).to_have_text("Offline")
