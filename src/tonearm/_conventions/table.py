"""The table of conventions. docs/conventions.md prints it, and a test keeps the two alike."""

from typing import NamedTuple

from tonearm._records.features import BOX_KEYS, CAPTION_KEYS, MASK_KEY


class Convention(NamedTuple):
    # What the keys hold, and who writes them.
    role: str
    writers: str
    keys: tuple[str, ...]


IMAGE = Convention(
    "The image",
    "Slim, TensorFlow Datasets, TensorFlow's tutorials",
    ("image/encoded", "image", "image_raw", "img_raw", "img", "raw_image", "image_bytes"),
)
# These four are the last word of a key, as in image/height and lr_shape.
HEIGHT = Convention("Its height", "many", ("height", "h", "rows", "nrows"))
WIDTH = Convention("Its width", "many", ("width", "w", "cols", "columns", "ncols"))
BANDS = Convention(
    "Its bands", "many", ("channels", "channel", "depth", "c", "bands", "nchannels", "nbands")
)
SHAPE = Convention("Its shape", "StyleGAN", ("shape", "size", "dims", "dimensions"))
DTYPE = Convention("Its type", "tonearm", ("image/dtype", "dtype"))
LABEL = Convention("The label", "Slim, and most others", ("image/class/label", "label"))
OTHER_LABEL = Convention(
    "The label, if there is only one of these",
    "many",
    (
        "labels",
        "image/label",
        "label_id",
        "class",
        "class_id",
        "image/class/id",
        "target",
        "category",
    ),
)
CLASS_TEXT = Convention("The label's name", "Slim", ("image/class/text", "class_name"))
API_BOXES = Convention("Boxes", "the Object Detection API", BOX_KEYS)
TFDS_BOXES = Convention(
    "Boxes", "TensorFlow Datasets", ("objects/bbox", "faces/bbox", "bobjects/bbox")
)
PLAIN_BOXES = Convention("Boxes", "many", ("xmin", "ymin", "xmax", "ymax"))
MASK = Convention(
    "A class mask",
    "DeepLab, TensorFlow Datasets",
    (
        *(MASK_KEY, "segmentation_mask", "segmentation_label", "image/segmentation/encoded"),
        *("image/mask/encoded", "image/mask", "mask", "mask_raw", "annotation"),
    ),
)
CAPTION = Convention("A caption", "WebDataset, Hugging Face", CAPTION_KEYS)

TABLE = tuple(value for value in list(globals().values()) if isinstance(value, Convention))
