"""Writes tests/fixtures/images: tiny files of every kind, and tables of what Pillow and transformers make of images.

Needs Pillow, torch, torchvision 0.27 or later, and transformers 5. It downloads nothing.
"""

import hashlib
import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import resize
from transformers import Idefics3ImageProcessor, Qwen2VLImageProcessor

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "images"
WIDTH, HEIGHT = 21, 13
FORMATS = {"jpg": "JPEG", "png": "PNG", "webp": "WEBP"}
ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]
MEAN, DEVIATION = [0.48, 0.46, 0.41], [0.27, 0.26, 0.28]

Bytes = NDArray[np.uint8]


def noise(width: int, height: int, channels: int = 3) -> Bytes:
    """The same bytes as `noise` in tests/image/images.h."""
    index = np.arange(width * height * channels, dtype=np.uint32) * np.uint32(2654435761)
    mixed = (index ^ (index >> 15)) * np.uint32(2246822519)
    return (mixed >> 24).astype(np.uint8).reshape(height, width, channels)


def digest(array: NDArray[Any]) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def save(image: Any, extension: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, (FORMATS | {"gif": "GIF"})[extension], **options)
    return buffer.getvalue()


def chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def plain_png(pixels: Bytes, depth: int, colour_type: int, interlaced: bool = False, last: bytes = b"") -> bytes:
    """For the kinds of PNG that Pillow reads and does not write."""
    passes = ADAM7 if interlaced else [(0, 0, 1, 1)]
    rows = [b"\0" + row.tobytes() for x, y, across, down in passes for row in pixels[y::down, x::across]]
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", WIDTH, HEIGHT, depth, colour_type, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"".join(rows))) + last + chunk(b"IEND", b"")


def exif(orientation: int) -> bytes:
    """Even orientations are little-endian. Another tag comes first."""
    order, signature = (">", b"MM\0*") if orientation % 2 else ("<", b"II*\0")
    entries = [struct.pack(order + "HHIHH", tag, 3, 1, value, 0) for tag, value in [(0x106, 2), (0x112, orientation)]]
    return b"Exif\0\0" + signature + struct.pack(order + "IH", 8, 2) + b"".join(entries) + bytes(4)


def xmp(orientation: int) -> bytes:
    """Even orientations are an attribute, and odd ones an element."""
    forms = [b'<rdf:Description tiff:Orientation="%d"/>', b"<tiff:Orientation>%d</tiff:Orientation>"]
    return b'<x:xmpmeta xmlns:x="adobe:ns:meta/">' + forms[orientation % 2] % orientation + b"</x:xmpmeta>"


def before_pixels(png: bytes, *chunks: bytes) -> bytes:
    at = png.index(b"IDAT") - 4
    return png[:at] + b"".join(chunks) + png[at:]


def app1(content: bytes) -> bytes:
    return b"\xff\xe1" + struct.pack(">H", len(content) + 2) + content


def metadata_files(rgb: Any) -> Iterator[tuple[str, bytes]]:
    """An orientation in each further place where Pillow looks, or does not, and the contests among them."""
    keyword, png = b"XML:com.adobe.xmp\0", save(rgb, "png")
    plain_xmp = chunk(b"iTXt", keyword + b"\0\0\0\0" + xmp(6))
    untagged = exif(3).replace(b"\x01\x12", b"\x01\x13")
    for name, block in {"xmp": b"", "xmp_and_exif": exif(1), "xmp_and_untagged_exif": untagged}.items():
        for extension in ("jpg", "webp"):
            yield f"{name}.{extension}", save(rgb, extension, xmp=xmp(6), exif=block)
        yield f"{name}.png", before_pixels(save(rgb, "png", exif=block), plain_xmp)

    profile = b"\nexif\n%8d\n%s\n" % (len(exif(7)), exif(7).hex("\n", 18).encode())
    hex_exif = chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(profile))
    yield "xmp_text.png", before_pixels(png, chunk(b"tEXt", keyword + xmp(2)))
    yield "xmp_deflated.png", before_pixels(png, chunk(b"zTXt", keyword + b"\0" + zlib.compress(xmp(3))))
    yield (
        "xmp_twice.png",
        before_pixels(png, plain_xmp, chunk(b"iTXt", keyword + b"\1\0en\0X\0" + zlib.compress(xmp(5)))),
    )
    yield "xmp_damaged.png", before_pixels(png, chunk(b"zTXt", keyword + b"\0" + xmp(6)))
    yield "late_xmp.png", png[:-12] + plain_xmp + png[-12:]
    animated = save(rgb, "png", save_all=True, append_images=[rgb.rotate(180)])
    yield "xmp_after_frames.png", animated[:-12] + plain_xmp + animated[-12:]
    yield "exif_text.png", before_pixels(png, chunk(b"tEXt", b"exif\0" + exif(4)))
    yield "exif_hex.png", before_pixels(png, hex_exif, plain_xmp)
    yield "exif_and_hex.png", before_pixels(png, chunk(b"eXIf", exif(8)[6:]), hex_exif)

    jpeg, packet = save(rgb, "jpg"), b"http://ns.adobe.com/xap/1.0/\0"
    yield "xmp_twice.jpg", jpeg[:2] + app1(packet + xmp(6)) + app1(packet + xmp(3)) + jpeg[2:]
    yield "late_xmp.jpg", jpeg[:-2] + app1(packet + xmp(6)) + jpeg[-2:]
    yield "split_exif.jpg", jpeg[:2] + app1(exif(8)[:20]) + app1(b"Exif\0\0" + exif(8)[20:]) + jpeg[2:]
    webp = save(rgb, "webp", xmp=xmp(6), exif=exif(3))
    yield "unflagged.webp", webp[:20] + b"\0" + webp[21:]


def gif_files(rgb: Any) -> Iterator[tuple[str, bytes]]:
    few = rgb.quantize(16)
    plain, clear = save(few, "gif"), save(few, "gif", transparency=3)
    yield "plain.gif", plain
    yield "transparent.gif", clear
    yield "interlaced.gif", save(few.resize((17, 19)), "gif", interlace=True)
    yield "animated.gif", save(few, "gif", save_all=True, append_images=[few.rotate(180)], loop=0, comment="words")
    for name, file, canvas in [("inset", plain, 30), ("inset_transparent", clear, 30), ("overhanging", plain, 5)]:
        frame = file.index(b"," + struct.pack("<4H", 0, 0, WIDTH, HEIGHT))
        start = file[:6] + struct.pack("<2H", canvas, canvas) + file[10 : frame + 1]
        yield f"{name}.gif", start + struct.pack("<2H", 4, 6) + file[frame + 5 :]


def files() -> Iterator[tuple[str, bytes]]:
    rgb = Image.fromarray(noise(WIDTH, HEIGHT))
    pixels = noise(WIDTH, HEIGHT, 4)
    pixels[:4, :, 3], pixels[-4:, :, 3] = 0, 255
    rgba = Image.fromarray(pixels)
    for extension in FORMATS:
        for orientation in range(1, 9):
            yield f"orientation_{orientation}.{extension}", save(rgb, extension, exif=exif(orientation))
        yield f"plain.{extension}", save(rgb, extension)
        yield f"grey.{extension}", save(rgb.convert("L"), extension)

    yield from gif_files(rgb)
    yield from metadata_files(rgb)
    yield "progressive.jpg", save(rgb, "jpg", progressive=True)
    yield "restarts.jpg", save(rgb, "jpg", subsampling=0, restart_marker_blocks=1)
    yield "thumbnail.jpg", save(rgb, "jpg", exif=exif(6) + save(rgb.resize((4, 4)), "jpg"))
    cmyk = save(Image.frombytes("CMYK", rgb.size, noise(WIDTH, HEIGHT, 4).tobytes()), "jpg")
    transform = cmyk.index(b"Adobe") + 11
    yield "cmyk.jpg", cmyk
    yield "ycck.jpg", cmyk[:transform] + b"\2" + cmyk[transform + 1 :]

    yield "alpha.png", save(rgba, "png")
    yield "grey_alpha.png", save(rgba.convert("LA"), "png")
    yield "one_bit.png", save(rgb.convert("1"), "png")
    yield "palette.png", save(rgb.quantize(16), "png")
    yield "palette_alpha.png", save(rgba.quantize(64), "png")
    yield "colour_key.png", save(rgb, "png", transparency=rgb.getpixel((3, 2)))
    yield "interlaced.png", plain_png(noise(WIDTH, HEIGHT), 8, 2, interlaced=True)
    yield "interlaced_alpha.png", plain_png(pixels, 8, 6, interlaced=True)
    yield "16_bit.png", plain_png(noise(WIDTH, HEIGHT, 6), 16, 2)
    yield "16_bit_alpha.png", plain_png(noise(WIDTH, HEIGHT, 8), 16, 6)
    yield "16_bit_grey.png", plain_png(noise(WIDTH, HEIGHT, 2), 16, 0)
    yield "late_exif.png", plain_png(noise(WIDTH, HEIGHT), 8, 2, last=chunk(b"eXIf", exif(8)[6:]))
    yield "animated.png", save(rgba, "png", save_all=True, append_images=[rgba.rotate(180)])

    yield "alpha.webp", save(rgba, "webp", exact=True)
    yield "lossless.webp", save(rgb, "webp", lossless=True)
    yield "lossless_alpha.webp", save(rgba, "webp", lossless=True, exact=True)
    inset = Image.new("RGBA", rgb.size)
    inset.paste(rgb.crop((0, 0, 9, 7)), (6, 4))
    yield "animated.webp", save(inset, "webp", save_all=True, append_images=[rgba], lossless=True)
    yield "animated_lossy.webp", save(rgba, "webp", save_all=True, append_images=[rgba.rotate(180)])


def decoded(file: bytes) -> Bytes:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode == "I;16":  # Pillow would clip these instead of scaling them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image.convert("RGBA")).convert("RGB"))


def decoded_rows() -> Iterator[tuple[object, ...]]:
    for name, file in files():
        (FOLDER / name).write_bytes(file)
        pixels = decoded(file)
        yield name, pixels.shape[1], pixels.shape[0], digest(pixels)


def resampled_rows() -> Iterator[tuple[object, ...]]:
    filters = {1: InterpolationMode.LANCZOS, 2: InterpolationMode.BILINEAR, 3: InterpolationMode.BICUBIC}
    sizes = [(97, 61, 40, 23), (40, 23, 97, 61), (64, 48, 32, 48), (64, 48, 64, 17), (50, 50, 51, 49), (1, 1, 20, 5)]
    sizes += [(33, 70, 1, 1), (5000, 2, 3, 40), (30, 30, 30, 30)]
    for code, mode in filters.items():
        for width, height, new_width, new_height in sizes:
            source = torch.from_numpy(noise(width, height)).permute(2, 0, 1)
            result = resize(source, [new_height, new_width], mode).permute(1, 2, 0).numpy()
            yield code, width, height, new_width, new_height, digest(result)


def tiled_rows() -> Iterator[tuple[object, ...]]:
    sizes = [(300, 200), (200, 300), (128, 128), (20, 9), (1, 1), (1000, 3), (2, 700), (257, 65), (400, 101), (49, 98)]
    cases = [(32, edge, *size) for edge in (128, 75) for size in sizes]
    for tile, edge, width, height in [*cases, (32, 32, 90, 50), (64, 5000, 700, 9), (512, 2048, 640, 200)]:
        processor = Idefics3ImageProcessor(
            size={"longest_edge": edge}, max_image_size={"longest_edge": tile}, image_mean=MEAN, image_std=DEVIATION
        )
        for split in (True, False):
            image = Image.fromarray(noise(width, height))
            result = processor([image], do_image_splitting=split, return_row_col_info=True, return_tensors="np")
            grid = result["rows"][0][0], result["cols"][0][0]
            yield tile, edge, int(split), width, height, *grid, digest(result["pixel_values"])


def native_rows() -> Iterator[tuple[object, ...]]:
    patch, least, most = 4, 1024, 16384
    size = {"shortest_edge": least, "longest_edge": most}
    processor = Qwen2VLImageProcessor(size=size, patch_size=patch, image_mean=MEAN, image_std=DEVIATION)
    sizes = [(64, 48), (100, 60), (44, 52), (300, 200), (129, 129), (20, 9), (1, 1), (600, 3), (20, 4000), (3, 90)]
    for width, height in sizes:
        result = processor([Image.fromarray(noise(width, height))], return_tensors="np")
        _, rows, columns = result["image_grid_thw"][0]
        # The processor puts patches that merge together, and repeats each for two frames. The table has plain rows.
        merged = result["pixel_values"].reshape(rows // 2, columns // 2, 2, 2, 3, 2, patch, patch)
        patches = merged[:, :, :, :, :, 0].transpose(0, 2, 1, 3, 4, 5, 6)
        yield patch, least, most, width, height, columns * patch, rows * patch, digest(patches)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    tables = {
        "decoded": ("file width height", decoded_rows()),
        "resampled": ("filter width height new_width new_height", resampled_rows()),
        "tiled": ("tile longest_edge split width height rows columns", tiled_rows()),
        "native": ("patch min_pixels max_pixels width height tile_width tile_height", native_rows()),
    }
    for name, (columns, rows) in tables.items():
        lines = [f"{columns} sha256", *(" ".join(map(str, row)) for row in rows)]
        (FOLDER / f"{name}.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
