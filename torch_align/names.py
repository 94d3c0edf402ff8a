"""The shipped models' names, and defaults that `--help` shows, apart from slow imports."""

MODEL_NAMES = ("face68_linear",)
DEFAULT_MODEL = "face68_linear"
DEFAULT_INERTIA = 1500.0
