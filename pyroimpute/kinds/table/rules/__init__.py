"""Rules that every filled row keeps: finding them, and drawing within them."""
