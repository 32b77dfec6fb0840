"""Turns off the telemetry and unasked downloads of the libraries that we use, here and in child processes."""

import os

for name, value in {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
}.items():
    os.environ.setdefault(name, value)
