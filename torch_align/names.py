"""The shipped models' names, apart from anything that is slow to import."""

MODEL_NAMES = ("face68_linear",)
DEFAULT_MODEL = "face68_linear"
