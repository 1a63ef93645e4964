"""Opens a page, clicks the element that has some text, and writes a screenshot to standard output."""

import sys

from playwright.sync_api import Error, sync_playwright

url, text = sys.argv[1:]
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path="/usr/bin/chromium", args=["--disable-gpu"])
    page = browser.new_page()
    page.set_default_timeout(120_000)
    try:
        page.goto(url)
        page.get_by_text(text).first.click()
        page.wait_for_load_state()
    except Error as error:
        sys.exit(error.message)
    print(page.title(), file=sys.stderr)
    sys.stdout.buffer.write(page.screenshot())
