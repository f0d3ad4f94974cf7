"""Writes the simulated customers of the churn guide: python examples/generate_customers.py."""

import csv
from pathlib import Path

import numpy as np

CONTRACT_EFFECTS = {"monthly": 1.1, "yearly": -0.6, "two-year": -1.6}
FILES = {"customers.csv": range(1500), "customers_current.csv": range(1500, 1800)}


def generate_customer(number: int, random: np.random.Generator) -> dict[str, object]:
    contract = str(random.choice(list(CONTRACT_EFFECTS), p=[0.5, 0.3, 0.2]))
    months, fee = int(random.integers(1, 73)), round(random.uniform(15, 95), 2)
    complaints, has_autopay = int(random.poisson(0.8)), random.random() < 0.55
    log_odds = -1.9 + CONTRACT_EFFECTS[contract] - 0.04 * months + 0.02 * fee + 0.8 * complaints - 0.8 * has_autopay
    return {
        "customer_id": f"C{10001 + number}",
        "contract": contract,
        "months": months,
        "monthly_fee": fee,
        "complaints": complaints,
        "payment": "autopay" if has_autopay else "invoice",
        "churned": "yes" if random.logistic() < log_odds else "no",
    }


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    for name, numbers in FILES.items():
        rows = [generate_customer(number, generator) for number in numbers]
        columns = [column for column in rows[0] if column != "churned" or "current" not in name]
        with Path(__file__).with_name(name).open("w", newline="") as stream:
            writer = csv.DictWriter(stream, columns, extrasaction="ignore", lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
