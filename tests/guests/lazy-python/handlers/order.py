from importlib import resources


def handle():
    return resources.files(__package__).joinpath("order.txt").read_text()
