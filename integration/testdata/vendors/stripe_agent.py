"""Pays three times over, prints each payment's id, and exits with the given status."""

import asyncio
import sys

import stripe

stripe.api_key = "sk_test_12345"
kind, customer, card, status = sys.argv[1:]
runner = asyncio.Runner()

for _ in range(3):
    if kind == "charge":
        payment = stripe.Charge.create(amount=4200, currency="eur", customer=customer, metadata={"order": "7"})
    elif kind == "async":
        payment = runner.run(stripe.Charge.create_async(amount=4200, currency="eur", customer=customer))
    else:
        payment = stripe.PaymentIntent.create(
            amount=4200, currency="eur", customer=customer, payment_method=card, confirm=True
        )
    print(payment.id)
sys.exit(int(status))
