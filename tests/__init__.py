import os

# Tests also call the Hub's client directly, and it overflows on a timeout of weeks, as `kinemask.base.hub` says.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 86_400))
