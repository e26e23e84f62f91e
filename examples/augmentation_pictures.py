"""Draw the pictures in docs/augmentation.md. Run it in the project's root.

The photo is scikit-learn's sample china.jpg, by danielbuechele on Flickr, under CC BY 2.0.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

from fastnn import augment

SIZE, DRAWS, GAP = 96, 4, 6
STEPS = {
    "shift": augment.Shift(x=(-16, 16), y=(-16, 16)),
    "flip": augment.Flip(),
    "random_crop": augment.RandomCrop(64, 64),
    "gaussian_noise": augment.GaussianNoise((0.02, 0.15)),
    "salt_and_pepper": augment.SaltAndPepper((0.01, 0.1)),
    "color_jitter": augment.ColorJitter((0.3, 2.5), (0.5, 1.3)),
    "zoom": augment.Zoom((0.5, 1.8)),
    "gaussian_blur": augment.GaussianBlur((0.5, 3)),
}
COMPOSED = augment.Compose([STEPS[name] for name in ("flip", "zoom", "shift", "color_jitter")])


def save_side_by_side(images: list[np.ndarray], name: str) -> None:
    sheet = Image.new("RGB", (len(images) * (SIZE + GAP) - GAP, SIZE), "white")
    for place, image in enumerate(images):
        margin = (SIZE - len(image)) // 2
        sheet.paste(Image.fromarray(image), (place * (SIZE + GAP) + margin, margin))
    sheet.save(Path("docs/images", f"augment_{name}.png"), optimize=True)


def main() -> None:
    temple = load_sample_image("china.jpg")[None, 20 : 20 + 4 * SIZE, 100 : 100 + 4 * SIZE]
    photo = augment.pyramid(temple, 3)[-1]
    for name, transform in (STEPS | {"compose": COMPOSED}).items():
        save_side_by_side([photo[0], *transform(photo.repeat(DRAWS, axis=0), seed=1)], name)
    save_side_by_side([level[0] for level in augment.pyramid(photo, 4)], "pyramid")


if __name__ == "__main__":
    main()
