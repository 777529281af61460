"""An image that its metadata turns. tests/image compares every form of that with Pillow."""

import numpy as np

from harness import MODELS, Server
from images import image, noise, png, reply_to, user

TURN_RIGHT = (b"iTXt", b'XML:com.adobe.xmp\0\0\0\0\0<rdf:Description tiff:Orientation="6"/>')


def test_an_image_that_xmp_turns_shares_state_with_the_upright_one_only():
    stored = noise(32, 32)
    tagged, upright = user(image(png(stored, TURN_RIGHT))), user(image(np.rot90(stored, -1)))
    with Server(MODELS / "qwen3_vl", "--disable-prefix-cache") as cold:
        expected, _ = reply_to(cold, upright)
    with Server(MODELS / "qwen3_vl") as server:
        as_stored, _ = reply_to(server, user(image(stored)))
        turned, before_image = reply_to(server, tagged)
        again, with_image = reply_to(server, upright)
    assert as_stored != expected
    assert turned == again == expected
    assert with_image >= before_image + 16
