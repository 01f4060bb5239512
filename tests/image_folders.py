"""An image folder as people really have them."""

import numpy as np
from PIL import Image

KINDS = {
    "plain.jpg": "RGB",
    "grey.JPEG": "L",
    "print.JPG": "CMYK",
    "alpha.PNG": "RGBA",
    "palette.png": "P",
    "grey-alpha.png": "LA",
    "deep.png": "I;16",
    "old.bmp": "RGB",
    "é $(x).jpg": "RGB",
}
GREY = 178  # every image is this one shade, which a pipeline must turn into 1.0


def messy_folder(root):
    for name in ("cats", "dogs"):
        folder = root / "train" / name
        folder.mkdir(parents=True)
        for index, (file, mode) in enumerate(KINDS.items()):
            shape = (20 + index, 40 - index)
            if mode == "I;16":
                Image.fromarray(np.full(shape, GREY * 257, np.uint16)).save(folder / file)
            else:
                Image.fromarray(np.full(shape, GREY, np.uint8)).convert(mode).save(folder / file)
        Image.new("RGB", (9, 9), (GREY,) * 3).save(folder / "really-png.JPEG", "PNG")
        (folder / "notes.txt").write_text("not an image")
        (folder / "._plain.jpg").write_bytes(b"\0\5\26\7")
    (root / "train" / "README").write_text("stray")
    return root
