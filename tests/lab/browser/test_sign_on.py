"""Single sign-on against oidc-provider, which is on another site as far as the browser's cookies go."""

import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import Browser, expect

from browser.tab import Tab, opened
from labkit import paths
from labkit.process import Process, free_port, is_listening
from labkit.service import Service

PROVIDER_ADDRESS = "127.0.0.2"
SIGN_ON = "Sign on with your company account"


@dataclass
class Site:
    service: Service
    provider: Process
    issuer: str


@pytest.fixture(scope="module")
def site(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Site]:
    folder, port, secret = tmp_path_factory.mktemp("sign-on"), free_port(), secrets.token_hex(16)
    service, issuer = Service(folder, folder), f"http://{PROVIDER_ADDRESS}:{port}"
    service.env |= {
        "RACKJOIN_PUBLIC_URL": service.url,
        "RACKJOIN_OIDC_ISSUER": issuer,
        "RACKJOIN_OIDC_CLIENT_ID": "rackjoin",
        "RACKJOIN_OIDC_CLIENT_SECRET": secret,
        "RACKJOIN_OIDC_GROUPS": "platform=admin;team-a=operator:hosted0",
    }
    (folder / "node_modules").symlink_to(paths.cached("node/node_modules"))
    script = shutil.copy(Path(__file__).with_name("provider.mjs"), folder)
    command = ["node", script, issuer, f"{service.url}/sign-on/callback", secret]
    with Process(command, folder / "provider.log") as provider, service:
        provider.wait_until("the provider to listen", lambda: is_listening(port, PROVIDER_ADDRESS))
        yield Site(service, provider, issuer)


@pytest.fixture
def tab(browser: Browser, site: Site) -> Iterator[Tab]:
    with opened(browser, site.service.url) as tab:
        tab.origins += (site.issuer,)
        yield tab


def sign_on(tab: Tab, name: str, page: str = "/activity") -> None:
    tab.open(page)
    tab.follow(SIGN_ON)
    tab.fill({"Name": name})
    tab.press("Go on")


def assert_refused(tab: Tab, cause: str) -> None:
    expect(tab.page.get_by_role("alert")).to_contain_text(cause)
    tab.excuse(403)
    tab.open("/activity")
    expect(tab.page.get_by_role("link", name=SIGN_ON)).to_be_visible()


def test_a_person_lands_where_they_were_going_and_is_the_actor(site: Site, tab: Tab) -> None:
    tab.open("/login")
    tab.audit("sign-on")
    sign_on(tab, "ann", "/tokens")
    expect(tab.page).to_have_url(f"{tab.url}/tokens")
    tab.fill({"Name": "pipeline"})
    tab.press("Create")
    expect(tab.page.get_by_role("cell", name="pipeline", exact=True)).to_be_visible()
    events = site.service.get("/events?actor=user:ann@example.com")["items"]
    assert [event["type"] for event in events] == ["user.signed_on", "token.created"]


def test_a_group_gives_its_role_and_no_more(tab: Tab) -> None:
    sign_on(tab, "olga")
    expect(tab.page).to_have_url(f"{tab.url}/activity")
    expect(tab.page.get_by_role("cell", name="user:ann@example.com")).to_have_count(0)
    assert [tab.page.request.get(tab.url + page).status for page in ("/enroll", "/tokens")] == [200, 403]


def test_a_token_that_the_lab_signs_again_unchanged_is_accepted(tab: Tab) -> None:
    sign_on(tab, "signed-again")
    expect(tab.page).to_have_url(f"{tab.url}/activity")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("guest", "in no group"),
        ("wrong-state", "another browser"),
        ("wrong-nonce", "nonce"),
        ("wrong-audience", "audience"),
        ("wrong-issuer", "issuer"),
        ("wrong-key", "Signature"),
        ("expired", "expired"),
    ],
)
def test_a_faulty_answer_lets_nobody_in(tab: Tab, name: str, cause: str) -> None:
    sign_on(tab, name)
    assert_refused(tab, cause)


def test_a_sign_on_cannot_be_finished_in_another_browser(tab: Tab) -> None:
    tab.open("/login")
    tab.follow(SIGN_ON)
    tab.fill({"Name": "ann"})
    tab.page.context.clear_cookies(domain="127.0.0.1")
    tab.press("Go on")
    assert_refused(tab, "another browser")


def test_tokens_and_logins_work_while_the_provider_is_down(browser: Browser, site: Site, tab: Tab) -> None:
    sign_on(tab, "ann")
    expect(tab.page).to_have_url(f"{tab.url}/activity")
    site.provider.stop()
    tab.open("/tokens")
    expect(tab.page).to_have_url(f"{tab.url}/tokens")

    site.service.stop()
    with site.service, opened(browser, site.service.url) as other:
        other.open("/login")
        other.follow(SIGN_ON)
        expect(other.page.get_by_role("alert")).to_contain_text("log in with a token")
        other.excuse(502)
        other.log_in(site.service.token)
