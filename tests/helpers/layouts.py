"""Small generated data sets in the directory layouts of the published ones."""

import numpy as np
from PIL import Image

HAM_CLASSES = ("mel", "nv", "bcc", "akiec", "bkl", "df", "vasc")
KVASIR_CLASSES = (
    "dyed-lifted-polyps",
    "dyed-resection-margins",
    "esophagitis",
    "normal-cecum",
    "normal-pylorus",
    "normal-z-line",
    "polyps",
    "ulcerative-colitis",
)


def write_image(path, seed):
    """Write smooth colours under a fine texture, both determined by `seed`, and return `path`."""
    rng = np.random.default_rng(seed)
    colors = Image.fromarray(rng.integers(40, 215, (4, 5, 3), np.uint8)).resize((96, 72))
    texture = Image.fromarray(rng.integers(0, 40, (24, 32), np.uint8)).resize((96, 72))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(colors) + np.asarray(texture)[..., None]).save(path, quality=95)
    return path


def write_mask(path):
    pixels = np.zeros((72, 96), np.uint8)
    pixels[20:50, 30:70] = 255
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_table(path, header, rows, separator=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in (header, *rows)))


def format_isic_id(number):
    return f"ISIC_{number:07}"


def write_one_hot_table(path, numbers, classes=HAM_CLASSES, unused_classes=()):
    """Write a ground truth table in ISIC's format, in which the images cycle through `classes`."""
    columns = (*classes, *unused_classes)
    rows = []
    for number in numbers:
        label = classes[number % len(classes)]
        rows.append([format_isic_id(number), *(float(column == label) for column in columns)])
    write_table(path, ["image", *(column.upper() for column in columns)], rows)


def write_ham_metadata(path, numbers, separator=","):
    """Write HAM10000's table. In each block of 14 images, n and n + 7 show the same lesion."""
    rows = [
        [
            f"HAM_{number // 14}{number % 7}",
            format_isic_id(number),
            HAM_CLASSES[number % 7],
            "histo",
        ]
        for number in numbers
    ]
    write_table(path, ["lesion_id", "image_id", "dx", "dx_type"], rows, separator)


def write_ham10000(directory, numbers=range(84)):
    write_ham_metadata(directory / "HAM10000_metadata.csv", numbers)
    for number in numbers:
        image_id = format_isic_id(number)
        write_image(directory / f"HAM10000_images_part_{1 + number % 2}/{image_id}.jpg", number)
        write_mask(
            directory / f"HAM10000_segmentations_lesion_tschandl/{image_id}_segmentation.png"
        )
    return directory


def write_isic_task1(directory, numbers_by_split):
    """Write the segmentation task of ISIC 2018."""
    for split, numbers in numbers_by_split.items():
        for number in numbers:
            image_id = format_isic_id(number)
            write_image(directory / f"ISIC2018_Task1-2_{split}_Input/{image_id}.jpg", number)
            write_mask(
                directory / f"ISIC2018_Task1_{split}_GroundTruth/{image_id}_segmentation.png"
            )
    return directory


def write_isic_task3(directory, numbers_by_split):
    """Write the classification task of ISIC 2018."""
    for split, numbers in numbers_by_split.items():
        prefix = f"ISIC2018_Task3_{split}"
        write_one_hot_table(directory / f"{prefix}_GroundTruth/{prefix}_GroundTruth.csv", numbers)
        for number in numbers:
            write_image(directory / f"{prefix}_Input/{format_isic_id(number)}.jpg", number)
        (directory / f"{prefix}_Input/LICENSE.txt").write_text("terms")
    return directory


def write_kvasir(directory, images_per_class=8):
    for class_index, name in enumerate(KVASIR_CLASSES):
        for index in range(images_per_class):
            path = directory / f"kvasir-dataset-v2/{name}/{name}/{class_index}-{index}.jpg"
            write_image(path, 5000 + class_index * images_per_class + index)
    return directory


def write_kvasir_seg(directory, original_paths):
    """Write cropped and renamed copies of Kvasir's polyp images, each with a mask."""
    for index, original_path in enumerate(original_paths):
        name = f"cju{index:022}.jpg"
        write_mask(directory / "masks" / name)
        (directory / "images").mkdir(exist_ok=True)
        Image.open(original_path).crop((4, 3, 88, 66)).save(directory / "images" / name, quality=90)
    return directory
