import numpy as np
import pytest
from PIL import Image
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from vlm_audit.errors import AuditError
from vlm_audit.sources import images
from vlm_audit.sources.finder import ImageFinder
from vlm_audit.sources.images import decode


def greys(path):
    return np.asarray(decode(path).image)[..., 0].tolist()


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize(
    ("stored", "shown"), [([0, 256, 32768, 65535], [0, 1, 128, 255]), ([0, 2048, 4095], [0, 128, 255])]
)
def test_deep_images_are_neither_white_nor_black(tmp_path, suffix, stored, shown):
    Image.fromarray(np.array([stored], np.uint16)).save(tmp_path / f"i.{suffix}")
    assert greys(tmp_path / f"i.{suffix}") == [shown]


@pytest.mark.parametrize(
    ("kind", "stored", "tags", "shown"),
    [
        ("MONOCHROME1", [0, 4095], {}, [255, 0]),
        (
            "MONOCHROME1",
            [0, 4095],
            {"PresentationLUTShape": "INVERSE", "WindowCenter": 2048, "WindowWidth": 4096},
            [255, 0],
        ),
        (
            "MONOCHROME2",
            [0, 1064, 1164],
            {"RescaleSlope": 1, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 400},
            [0, 128, 192],
        ),
    ],
)
def test_dicom_is_rescaled_windowed_and_inverted_once(tmp_path, kind, stored, tags, shown):
    data = Dataset()
    data.SOPClassUID, data.BurnedInAnnotation = SecondaryCaptureImageStorage, "YES"
    data.set_pixel_data(np.array([stored], np.uint16), kind, 12)
    data.update(tags)
    data.save_as(tmp_path / "IM0001", enforce_file_format=True)
    assert greys(tmp_path / "IM0001") == [shown]
    assert decode(tmp_path / "IM0001").burned_in


def test_a_photograph_is_upright_and_loses_its_metadata(tmp_path):
    exif = Image.Exif()
    exif.update({274: 6, 315: "a name"})
    Image.fromarray(np.array([[10, 20]], np.uint8)).save(tmp_path / "i.png", exif=exif)
    assert greys(tmp_path / "i.png") == [[10], [20]]
    decode(tmp_path / "i.png").image.save(tmp_path / "sent.png")
    assert b"a name" not in (tmp_path / "sent.png").read_bytes()


@pytest.mark.parametrize(
    ("image", "shown"),
    [
        (Image.new("RGB", (1, 1), "red").convert("P"), (255, 0, 0)),
        (Image.new("CMYK", (1, 1), (255, 0, 0, 0)), (0, 255, 255)),
        (Image.new("RGBA", (1, 1), (9, 9, 9, 0)), (255, 255, 255)),
    ],
)
def test_colours_are_as_a_viewer_shows_them(tmp_path, image, shown):
    image.save(tmp_path / "i.tiff")
    assert decode(tmp_path / "i.tiff").image.getpixel((0, 0)) == shown


def test_large_images_are_reduced_and_named_by_their_pixels(tmp_path):
    for suffix in ("png", "bmp"):
        Image.linear_gradient("L").resize((400, 100)).save(tmp_path / f"i.{suffix}")
    assert [decode(tmp_path / "i.png", side).image.size for side in (200, 1024)] == [(200, 50), (400, 100)]
    assert (
        decode(tmp_path / "i.png").digest == decode(tmp_path / "i.bmp").digest != decode(tmp_path / "i.png", 200).digest
    )


def test_damaged_stacked_and_oversized_files_are_refused(tmp_path, monkeypatch):
    image = Image.effect_noise((64, 64), 50)
    image.save(tmp_path / "whole.png")
    image.save(tmp_path / "stack.tiff", save_all=True, append_images=[image])
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:2000])
    (tmp_path / "text.png").write_text("not found")
    for name, expected in [("cut.png", "truncated"), ("text.png", "not an image"), ("stack.tiff", "2 frames")]:
        with pytest.raises(AuditError, match=expected):
            decode(tmp_path / name)
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    with pytest.raises(AuditError, match="over the limit"):
        decode(tmp_path / "whole.png")


def test_the_finder_never_takes_another_patients_file(tmp_path):
    for name in ("p1/view.jpg", "p2/view.jpg", "p2/1.2.3", "p2/1.2.4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    finder = ImageFinder(tmp_path)
    assert [finder.find(name) for name in ("p2\\view.png", "1.2.3")] == ["p2/view.jpg", "p2/1.2.3"]
    for name, expected in [("view.jpg", "could be"), ("p3/view.jpg", "no such file"), ("1.2.5", "no such file")]:
        with pytest.raises(AuditError, match=expected):
            finder.find(name)
