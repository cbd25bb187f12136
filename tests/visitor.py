"""What a visitor does and sees, in the app and on static pages alike."""

import csv
import io
from itertools import combinations

from playwright.sync_api import expect

PHONE = {"width": 390, "height": 800}


def column(page, number, table=0):
    return page.locator(".clbench table").nth(table).locator(f"tbody td:nth-child({number})")


def verdict(page):
    return page.locator(".verdict")


def download(page, label, role="button"):
    """The file's name and its text."""
    if role == "button":  # The app's buttons get their files a moment after its table is drawn.
        page.wait_for_selector("[data-test-script-state=notRunning]")
    with page.expect_download() as started:
        page.get_by_role(role, name=label).first.click()
    return started.value.suggested_filename, started.value.path().read_text("utf-8-sig")


def records(text):
    return list(csv.DictReader(io.StringIO(text)))


def copied(page, label):
    page.get_by_role("button", name=label, exact=True).first.click()
    expect(page.get_by_role("button", name="Copied").first).to_be_visible()
    return page.evaluate("navigator.clipboard.readText()")


def choose(page, label, option):
    box = page.get_by_role("combobox", name=label, exact=True)
    # Scrolling closes the list, and a browser tells of it only with the next frame, which may follow a click.
    box.scroll_into_view_if_needed()
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    box.click()
    page.get_by_role("option", name=option).first.click()


def drawn(page, count):
    """The charts, once so many have marks."""
    charts = page.locator("svg.marks").filter(has=page.locator(".role-mark"))
    expect(charts).to_have_count(count)
    return charts


def overlapping(chart):
    """The pairs of its visible texts that cover each other."""
    boxes = chart.evaluate(
        """svg => [...svg.querySelectorAll("text")].filter(text => text.getAttribute("opacity") != "0")
            .map(text => [text.textContent, text.getBoundingClientRect().toJSON()])"""
    )

    def shared(a, b, start, end):
        return min(a[end], b[end]) - max(a[start], b[start]) > 3  # A box is higher than its letters.

    return [
        (first, second)
        for (first, a), (second, b) in combinations(boxes, 2)
        if shared(a, b, "left", "right") and shared(a, b, "top", "bottom")
    ]
