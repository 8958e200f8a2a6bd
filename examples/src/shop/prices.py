def discounted(price, percent):
    """The price with `percent` per cent taken off."""
    return price - price * percent
