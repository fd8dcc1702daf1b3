def handle():
    return "refund"
