"""The colours of pictures and plots. They stay apart for colour-blind readers."""

STATE_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7F7F7F")
GATE = "#FFF6CC"
WEIGHT = "#ECE6F5"
PANEL = "#F5F5F5"  # The background of one step.
INK = "#222222"
GREY = "#666666"
ALARM = "#C00000"  # It marks NaN, infinity and a gradient that has exploded.


def state_colour(number: int) -> str:
    return STATE_COLOURS[number % len(STATE_COLOURS)]


def paler(colour: str, strength: float, background: str = "#FFFFFF") -> str:
    """`colour` mixed with the background: all background at strength 0."""
    pairs = zip(bytes.fromhex(colour[1:]), bytes.fromhex(background[1:]), strict=True)
    channels = (round(back + strength * (front - back)) for front, back in pairs)
    return "#" + bytes(channels).hex().upper()
