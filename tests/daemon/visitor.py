"""Someone at the live page, with a real mouse and keyboard."""

import time

from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

from tests.servers import wait_for

_EACH = "[...document.querySelectorAll(arguments[0])]"
# Where a place on the plot's axis lies in the window.
_PIXEL = """
const box = document.getElementById("plot"), axis = box._fullLayout.xaxis;
box.scrollIntoView({block: "center"});
const {x, y, height} = box.getBoundingClientRect();
return [x + axis._offset + axis.d2p(arguments[0]), y + height / 3].map(Math.round);
"""


class Visitor:
    def __init__(self, browser):
        self.browser = browser

    def run(self, script, *arguments):
        time.sleep(0.05)  # or a wait would leave the browser no time to work
        return self.browser.execute_script(script, *arguments)

    def open(self, url):
        self.browser.get("about:blank")
        self.browser.get(url)
        self.sees("#updated", "Updated")

    def texts(self, selector):
        return self.run(f"return {_EACH}.map((it) => it.textContent)", selector)

    def rows(self, selector):
        script = f"return {_EACH}.map((row) => [...row.cells].map((cell) => cell.textContent))"
        return self.run(script, f"{selector} tr:has(td)")

    def text(self, selector):
        """Only what is on show."""
        shown = f"{_EACH}.filter((it) => it.checkVisibility())"
        return self.run(f"return {shown}.map((it) => it.textContent).join('|')", selector)

    def sees(self, selector, words, seconds=60):
        try:
            wait_for(lambda: words in self.text(selector), seconds)
        except AssertionError:
            raise AssertionError(f"{words!r} is not in {self.text(selector)!r}") from None

    def find(self, words, tag="*[self::a or self::button]"):
        """The first link or button on show that starts with these words."""
        path = f"//{tag}[starts-with(normalize-space(), '{words}')]"
        find_all = self.browser.find_elements
        return wait_for(
            lambda: next(
                (element for element in find_all(By.XPATH, path) if element.is_displayed()), None
            )
        )

    def click(self, words):
        self.find(words).click()

    def press(self, *keys):
        ActionChains(self.browser, 0).send_keys(*keys).perform()

    def fill(self, **typed):
        for name, text in typed.items():
            self.browser.find_element(By.NAME, name).clear()
            self.browser.find_element(By.NAME, name).send_keys(text)

    def value(self, name):
        return self.browser.find_element(By.NAME, name).get_property("value")

    def drag(self, start, stop):
        """Between two places as the axis shows them."""
        ends, actions = (
            [self.run(_PIXEL, place) for place in (start, stop)],
            ActionChains(self.browser, 50),
        )
        mouse = actions.w3c_actions.pointer_action
        mouse.move_to_location(*ends[0]).pointer_down()
        mouse.move_to_location(*ends[1]).pointer_up()
        actions.perform()

    def span(self, plot="plot"):
        return self.run(f"return document.getElementById('{plot}').layout?.xaxis.range")

    def waits_for_a_refresh(self):
        for _ in range(2):  # the first may have begun already
            before = self.text("#updated")
            wait_for(lambda before=before: self.text("#updated") != before)
