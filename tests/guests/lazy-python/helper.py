def answer():
    return __import__("pkgutil").get_data("handlers", "order.txt").decode()
