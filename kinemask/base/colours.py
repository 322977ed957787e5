"""The colour of each numbered arrow or object."""

# The editor uses the same colours in the same order.
COLOURS = {
    "red": "#ff3b30",
    "blue": "#0a84ff",
    "yellow": "#ffd60a",
    "green": "#30d158",
    "purple": "#bf5af2",
    "orange": "#ff9f0a",
}


def colour_name(index: int) -> str:
    return list(COLOURS)[index % len(COLOURS)]
