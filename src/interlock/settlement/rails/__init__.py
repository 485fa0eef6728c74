"""How money enters and leaves the books through Stripe. The internal rail is `money deposit` alone."""
