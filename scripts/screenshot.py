"""Photographs the console's overview of the demo's shop, into docs/console.png."""

from datetime import UTC, datetime
from threading import Thread

from playwright.sync_api import sync_playwright

from tests.console.browsers import launch_chromium
from throttle_console import ConsoleServer
from throttle_core.views import find_site

from . import shop

MOMENT = int(datetime(2026, 6, 17, 14, 31, 57, tzinfo=UTC).timestamp())
WIDTH, ROWS = 1200, 3


def main() -> None:
    shop.replay_past(MOMENT)
    with ConsoleServer(find_site(shop.app), operator="on-call") as server, sync_playwright() as p:
        Thread(target=server.serve_forever, daemon=True).start()
        page = launch_chromium(p).new_page(
            viewport={"width": WIDTH, "height": 1200},
            device_scale_factor=2,
            locale="en-GB",
            timezone_id="UTC",
        )
        page.goto(server.url)
        last = [row.bounding_box() for row in page.locator(f"tr:nth-child({ROWS})").all()]
        bottom = max(box["y"] + box["height"] for box in last)
        area = {"x": 0, "y": 0, "width": WIDTH, "height": bottom - 1}
        page.screenshot(path="docs/console.png", clip=area)
        server.shutdown()


if __name__ == "__main__":
    main()
