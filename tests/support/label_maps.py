"""Label maps that use every spelling that the text format allows."""

import random

_LETTERS = "ab é雪😀\"'\\#{}:,\t?1"


def _quoted(text, draw):
    quote = draw.choice("\"'")
    pieces = []
    for letter in text:
        spellings = [
            "".join(f"\\{byte:03o}" for byte in letter.encode()),
            "".join(f"\\x{byte:02x}" for byte in letter.encode()),
            {quote: f"\\{quote}", "\\": "\\\\", "\t": "\\t"}.get(letter, letter),
        ]
        pieces.append(draw.choice(spellings))
    cut = draw.randint(0, len(pieces))
    runs = draw.choice([[pieces], [pieces[:cut], pieces[cut:]]])
    return " ".join(quote + "".join(run) + quote for run in runs)


def _gap(draw):
    return draw.choice([" ", "\n", "\t ", " # item { id: 9 name: 'no\n"])


def _message(fields, draw):
    draw.shuffle(fields)
    opening, closing = draw.choice(["{}", "<>"])
    body = "".join(_gap(draw) + field + draw.choice(["", ",", ";"]) for field in fields)
    return opening + body + _gap(draw) + closing


def random_label_map(seed):
    """The text, and the name that each id has in it."""
    draw = random.Random(seed)
    names, items = {}, []
    for label in draw.sample(range(300), draw.randint(1, 5)):
        fields = [f"id{_gap(draw)}:{_gap(draw)}" + draw.choice(["%d", "0x%x", "0%o"]) % label]
        for key in draw.choice([["name"], ["display_name"], ["name", "display_name"]]):
            names[label] = "".join(draw.choices(_LETTERS, k=draw.randint(1, 6)))
            fields.append(f"{key}: {_quoted(names[label], draw)}")
        for number in range(draw.randint(0, 2)):
            keypoint = _message([f"id: {number}", f"label: {_quoted('nose', draw)}"], draw)
            fields.append("keypoints" + draw.choice([" ", ": "]) + keypoint)
        fields += draw.sample(["frequency: RARE", "ancestor_ids: [1, -2]", "weight: 1.5e-3f"], 2)
        items.append(_message(fields, draw))
    if draw.random() < 0.2:
        return f"item: [{', '.join(items)}]", names
    return "".join(_gap(draw) + "item" + draw.choice([" ", ": "]) + item for item in items), names
