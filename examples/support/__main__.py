"""Set the shop up if it is new, and serve it."""

import argparse

import uvicorn

from . import shop

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--host", default="127.0.0.1", help="Put TLS in front of any other address.")
parser.add_argument("--port", type=int, default=8000)
options = parser.parse_args()

if shop.set_up():
    print(f"The shop is new. Its users' tokens are in {shop.TOKENS}.", flush=True)
uvicorn.run(f"{__package__}.app:app", host=options.host, port=options.port)
