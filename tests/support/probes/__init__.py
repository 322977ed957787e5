"""A node pack for a real host. It saves tiny models under the templates' file names, and adds nodes that measure."""

from . import measuring, nano, tiny_models

tiny_models.install()
NODE_CLASS_MAPPINGS = {node.__name__: node for node in (*measuring.NODES, *nano.NODES)}
