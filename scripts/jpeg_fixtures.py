"""Makes tests/fixtures/jpeg, the kinds of JPEG that Pillow cannot write, from textured images.

It needs cjpeg from libjpeg-turbo 3 or later on the PATH. Many systems have an older one, which
is why its results are committed. With --check, it compares them instead of writing them.
"""

import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from support.images import encode, textured  # noqa: E402

# Each image's height, width and channels, and cjpeg's flags.
FIXTURES = {
    "12-bit": ((24, 32, 3), "-precision 12"),
    "arithmetic": ((64, 64, 3), "-arithmetic -quality 80"),
    "lossless-gray": ((24, 32, 1), "-lossless 1"),
    "lossless-rgb": ((24, 32, 3), "-lossless 4"),
    "sampling-2x4": ((40, 176, 3), "-sample 2x4 -quality 60 -optimize"),
    "sampling-4x2": ((40, 176, 3), "-sample 4x2 -quality 60 -optimize"),
}


def main() -> None:
    for name, (shape, flags) in FIXTURES.items():
        image = encode(textured(*shape), "PPM")
        jpeg = subprocess.check_output(["cjpeg", *flags.split()], input=image)
        path = TESTS / "fixtures" / "jpeg" / f"{name}.jpg"
        if "--check" not in sys.argv:
            path.write_bytes(jpeg)
        elif path.read_bytes() != jpeg:
            raise SystemExit(f"{path} is not what this script makes.")
        print(path.name)


if __name__ == "__main__":
    main()
