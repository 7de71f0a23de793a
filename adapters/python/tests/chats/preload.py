"""Does the imports that each framework leaves until its first turn, so that a forked process need not."""

import stripe

from . import FRAMEWORKS, load

stripe.StripeClient("sk_test_12345").v1.refunds  # noqa: B018
for name in FRAMEWORKS:
    chat = load(name)()
    if "crewai" not in name:  # it would start threads, which a fork loses
        chat.turn()
