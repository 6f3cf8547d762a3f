"""One browser and one service. Each test has a tenant of its own, and runs on both screens."""

import contextlib
import itertools
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser import CHROMIUM, chromium, sign_in
from tests.serve.console.shop import Shop
from tests.served import Service

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"
SCREENS = {
    "desktop": {"viewport": {"width": 1360, "height": 850}, "color_scheme": "light"},
    "phone": {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"},
}
MARKS = [
    pytest.mark.skipif(
        not (CHROMIUM and AXE.exists()), reason="needs chromium, and `npm ci --prefix tests`"
    ),
    pytest.mark.xdist_group("console"),
]
_SERIOUS = """async () => (await axe.run({resultTypes: ["violations"]})).violations
    .filter((each) => ["serious", "critical"].includes(each.impact))
    .map((each) => [each.id, each.nodes[0].html, each.nodes[0].failureSummary])"""
# How many times to press Tab to get from the focus to a control. Backwards, it is negative.
_TABS = """(it) => {
    const from = document.activeElement, before = (a, b) => a.compareDocumentPosition(b) & 4;
    if (it === from || from === document.body) return Number(it !== from);
    const [first, last, sign] = before(from, it) ? [from, it, 1] : [it, from, -1];
    const stops = [...document.querySelectorAll("a, button:enabled, input, select, textarea")];
    const between = (each) => before(first, each) && before(each, last) && each.checkVisibility();
    return sign * (1 + stops.filter(between).length);
}"""
_POLL_SOONER = """{
    const later = setTimeout;
    window.setTimeout = (work, ms) => later(work, ms >= 1000 ? ms / 4 : ms);
}"""
_numbers = itertools.count()
expect.set_options(timeout=20_000)


class Person:
    """Someone at the console, who has only a keyboard unless a test takes the `page`'s mouse."""

    def __init__(self, page, key):
        self.page, self.key, self.main = page, key, page.get_by_role("main")

    def link(self, name, **more):
        return self.page.get_by_role("link", name=name, **more)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, name):
        return self.page.get_by_label(name).first

    def reach(self, control):
        """With Tab, or with Shift and Tab if the control is before the focus."""
        control.wait_for()
        for _ in range(40):
            if not (tabs := control.evaluate(_TABS)):
                return
            for _ in range(abs(tabs)):
                self.page.keyboard.press("Tab" if tabs > 0 else "Shift+Tab")
        pytest.fail(f"The keyboard does not reach {control}")

    def press(self, control, key="Enter"):
        self.reach(control)
        self.page.keyboard.press(key)

    def type(self, control, text):
        self.press(control, "Control+A")
        self.page.keyboard.insert_text(text)

    def choose(self, select, option):
        self.reach(select)
        self.page.keyboard.type(option)

    def open(self, name):
        self.press(self.page.get_by_role("navigation", name="Views").get_by_role("link", name=name))

    def open_run(self, run):
        self.open("Runs")
        self.press(self.page.locator(f"tbody a[href$='{run.id}']"))
        self.sees(run.id)
        return self

    def open_wait(self, run):
        self.open("Inbox")
        self.press(self.page.locator(f".waits a[href*='{run.id}']").first)
        self.page.locator(".decide button").first.wait_for()
        return self

    def paste_address(self, path):
        self.page.goto(f"{self.page.url.partition('#')[0]}#/{path}")

    def sees(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text, use_inner_text=True)

    def lose_reply(self, route):
        """The next such request arrives, and only its answer is lost."""
        self.page.route(route, lambda held: (held.fetch(), held.abort()), times=1)

    def hold(self, route):
        """The next such request is put in the list that is returned, until it is continued."""
        held = []
        self.page.route(route, lambda request: held.append(request), times=1)
        return held

    def other_tab(self):
        """It shares the browser's storage, and not the tab's."""
        url, page = self.page.url, self.page.context.new_page()
        sign_in(page, url.partition("#")[0], self.key).goto(url)
        return Person(page, self.key)

    def sign_in_again(self, key):
        self.type(self.field("API key"), key)
        self.page.keyboard.press("Enter")

    def in_dialog(self, name):
        return self.page.get_by_role("dialog").get_by_role("button", name=name)

    def audit(self):
        """Axe finds nothing serious, nothing is wider than the screen, and text has stayed text."""
        expect(self.page.locator(".loading")).to_have_count(0)
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE.read_text())
        assert self.page.evaluate(_SERIOUS) == []
        wide = "document.documentElement.scrollWidth > innerWidth"
        marked = "document.querySelector('main :is(script, img[src=x], b)')"
        assert self.page.evaluate(f"[{wide}, {marked}, window.hit]") == [False, None, None]


@pytest.fixture(scope="package")
def shop(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("posts"))


@pytest.fixture(scope="package")
def service(shop):
    with contextlib.closing(Service(shop.compiled, shop.model)) as service:
        yield service
        shop.bank.set()


@pytest.fixture(scope="package")
def browsers():
    """One for each screen. Its tabs share the cache, and each has its own key."""
    with chromium() as browser:
        made = {n: browser.new_context(**x, reduced_motion="reduce") for n, x in SCREENS.items()}
        for each in made.values():
            each.add_init_script(_POLL_SOONER)
        yield made


@pytest.fixture
def tenant():
    return f"shop{next(_numbers):03}"


@pytest.fixture
def site(service, tenant):
    """The company's own program, which starts the runs."""
    return service.client(f"site-{tenant}", tenant=tenant, rights=["run", "read", "approve"])


@pytest.fixture(params=SCREENS)
def screen(request):
    return request.param


@pytest.fixture
def staff(browsers, service, tenant, screen):
    faults = []

    def staff(name, *rights, screen=screen, **grant):
        key = service.key(f"{name}-{tenant}", rights=list(rights), **{"tenant": tenant} | grant)
        page = browsers[screen].new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda told: "Security Policy" in told.text and faults.append(told.text))
        return Person(sign_in(page, service.url, key), key)

    yield staff
    for context in browsers.values():
        for page in context.pages:
            page.close()
        context.set_offline(False)
    assert faults == []
