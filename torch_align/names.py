"""The shipped models' names, and defaults that `--help` shows, apart from slow imports."""

MODEL_NAMES = (
    "face68",
    "face68_accurate",
    "face68_linear",
    "face68_multiview",
    "face5",
    "face98",
    "mtcnn",
    "cfan",
    "dcnn",
)
DEFAULT_MODEL = "face68"
DEFAULT_INERTIA = 1500.0
