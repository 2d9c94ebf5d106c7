"""Write tickets.jsonl: made-up support messages, each answered with one line of triage.

A base model chats back at these. A tuned one answers in the fixed form, which is plain to see.
"""

import json
import random
from pathlib import Path

PRODUCTS = ["mobile app", "dashboard", "desktop client", "reporting API"]
FAULTS = {
    "billing": [
        "I was charged twice for the {}.",
        "My invoice for the {} shows the wrong amount.",
        "I need a refund for the {}.",
    ],
    "accounts": [
        "I cannot log in to the {}.",
        "The {} keeps rejecting my password.",
        "My account is locked in the {}.",
    ],
    "engineering": [
        "The {} crashes when I open it.",
        "The {} is very slow today.",
        "I get an error page in the {}.",
    ],
}
ENDINGS = {
    "high": ["This is urgent.", "We are blocked until it is fixed.", "Please help right away!"],
    "low": ["No rush.", "Next week is fine.", "Whenever you have time."],
}


def tickets() -> str:
    rows = [
        {
            "messages": [
                {"role": "user", "content": f"{fault.format(product)} {ending}"},
                {
                    "role": "assistant",
                    "content": f"team: {team} | product: {product} | priority: {priority}",
                },
            ]
        }
        for product in PRODUCTS
        for team, faults in FAULTS.items()
        for fault in faults
        for priority, endings in ENDINGS.items()
        for ending in endings
    ]
    random.Random(0).shuffle(rows)
    return "".join(json.dumps(row) + "\n" for row in rows)


if __name__ == "__main__":
    Path(__file__).with_name("tickets.jsonl").write_text(tickets())
