"""Sends batches of orders through JSON, and keeps a ledger for each customer."""
import collections
import json
import random

random.seed(1)
ledger = collections.defaultdict(list)
for batch in range(12):
    orders = [
        {
            "customer": f"customer-{random.randrange(3000)}",
            "note": "fragile " * random.randrange(12),
            "lines": [{"item": f"item-{n * batch}", "cents": n * 37} for n in range(number % 7)],
        }
        for number in range(2000)
    ]
    for order in json.loads(json.dumps(orders)):
        ledger[order["customer"]].append((order["note"].split(), order["lines"]))

totals = sorted(
    (sum(line["cents"] for _, lines in entries for line in lines), customer)
    for customer, entries in ledger.items()
)
print(len(totals), totals[-3:])
