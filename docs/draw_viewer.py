"""Take docs/viewer.png again. It needs Chromium. Run it as `python -m docs.draw_viewer`."""

import tempfile
from pathlib import Path

from ledger import Ledger
from tests.adapters.ui import stores
from tests.support import chromium
from tests.support.viewer import viewer


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        stores.on_call(db := Path(folder, "agent.db"), Path(folder, "files"))
        with Ledger(db, read_only=True) as ledger:
            dropped = ledger.effects(status="discarded")[0].offset
        with viewer(db) as address, chromium.launch() as browser:
            page = browser.new_page(
                viewport={"width": 1280, "height": 680}, device_scale_factor=1.5
            )
            page.goto(f"{address}run?name=trip-lisbon&view=conversation&at={dropped}")
            page.screenshot(path=Path(__file__).with_name("viewer.png"))


if __name__ == "__main__":
    main()
