"""Sum each day's orders from a bucket, and publish the totals. Every night, or for a range of days:

sugarflow run nightly_etl.py -p today=2026-03-03 -p days=2 --redirect s3://shop=./shop
sugarflow submit nightly_etl.py -p today=2026-04-01 -p days=31
sugarflow deploy nightly_etl.py
"""

import csv
import os
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

from sugarflow import Schedule, Secret, each, fmt, op, publish, remote, workflow

SECRET = os.environ.get("SHOP_SECRET", "shop-bucket")
BUCKET: dict[str, str | Secret] = {
    "AWS_ACCESS_KEY_ID": Secret(SECRET, "accesskey"),
    "AWS_SECRET_ACCESS_KEY": Secret(SECRET, "secretkey"),
    "AWS_ENDPOINT_URL": os.environ.get("SHOP_ENDPOINT", ""),  # Empty for Amazon's own.
}


@op
def days_before(until: date, count: int) -> list[date]:
    return [until - timedelta(days=back) for back in range(count, 0, -1)]


@op(retry=2)
def total_by_product(partition: Path) -> Path:
    cents: Counter[str] = Counter()
    for part in partition.glob("*.csv"):
        with part.open(newline="") as file:
            for order in csv.DictReader(file):
                cents[order["product"]] += int(order["cents"])
    with open("totals.csv", "w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("product", "cents"), *sorted(cents.items())])
    return Path("totals.csv")


@workflow(schedule=Schedule("0 3 * * *", time_input="today"))
def nightly_etl(today: date = date(2026, 3, 3), days: int = 1, shop: str = "s3://shop") -> list[str]:
    def load(day: date) -> str:
        orders = remote(fmt("{}/orders/day={}/", shop, day), BUCKET)
        # A second run of a day replaces its totals, so a backfill is safe to repeat when orders arrive late.
        return publish(total_by_product(orders), fmt("{}/totals/day={}/totals.csv", shop, day), BUCKET)

    return each(load, days_before(today, days), parallelism=8)
