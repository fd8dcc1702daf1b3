"""Functions that import or open something when they are first called. As a program, this prints their results."""

import importlib
import json
import os
from datetime import datetime
from pathlib import Path

HERE = Path(__file__).resolve().parent
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


@check
def time_zones():
    import zoneinfo

    names = ["Europe/Oslo", "America/Argentina/Buenos_Aires", "Asia/Kathmandu", "UTC"]
    noons = [datetime(2024, month, 1, 12, tzinfo=zoneinfo.ZoneInfo(name)) for name in names for month in (1, 7)]
    try:
        zoneinfo.ZoneInfo("Europe/Atlantis")
    except zoneinfo.ZoneInfoNotFoundError:
        return [[noon.isoformat() for noon in noons], len(zoneinfo.available_timezones())]


@check
def codecs():
    samples = {"shift_jis": "日本", "gb18030": "中文", "euc_kr": "한국", "koi8_r": "Привет", "cp1250": "Łódź"}
    return [text.encode(codec).hex() for codec, text in {**samples, "punycode": "bücher", "cp500": "A"}.items()]


@check
def standard_modules():
    email, policy, fractions, tree = (
        importlib.import_module(name) for name in ("email", "email.policy", "fractions", "xml.etree.ElementTree")
    )
    message = email.message_from_string("Subject: =?iso-8859-2?q?=A3=F3d=BC?=\n\n", policy=policy.default)
    return [message["subject"], str(fractions.Fraction("0.125")), tree.fromstring("<a>&#233;</a>").text]


@check
def phone_numbers():
    import phonenumbers

    numbers = [phonenumbers.parse(text) for text in ("+4722123456", "+442083661177", "+81312345678", "+5511912345678")]
    return [phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL) for number in numbers]


@check
def package_data():
    import pytz
    from dateutil import zoneinfo

    noon = datetime(2020, 7, 1, 12)
    from_archive = zoneinfo.get_zonefile_instance().get("Asia/Tokyo")
    return [pytz.timezone("Pacific/Chatham").localize(noon).isoformat(), noon.replace(tzinfo=from_archive).isoformat()]


@check
def package_metadata():
    from importlib import metadata, resources

    names = sorted(entry.name for entry in resources.files("tzdata.zoneinfo.Arctic").iterdir())
    return [metadata.version("pytz"), metadata.metadata("phonenumbers")["Name"], names]


@check
def pinned_pydantic():
    import pydantic

    class Order(pydantic.BaseModel):
        count: int

    return [pydantic.VERSION, Order(count="7").count]


@check
def own_modules():
    import helper

    return [helper.answer(), [importlib.import_module(f"handlers.{kind}").handle() for kind in ("order", "refund")]]


@check
def named_file():
    return Path("%s/rates.json" % HERE).read_text()  # noqa: UP031


@check
def file_in_a_folder():
    tables = os.path.join(os.path.dirname(os.path.abspath(__file__)), "tables")
    with open(os.path.join(tables, "zip.csv"), "rb") as file:
        file.seek(-5, os.SEEK_END)
        return [file.read(4).decode(), file.tell(), os.fstat(file.fileno()).st_size]


@check
def files_by_pattern():
    return [json.loads((HERE / "locales" / f"{language}.json").read_bytes()) for language in ("de", "no")]


@check
def file_through_a_function():
    def load(name):
        return (HERE / name).read_text()

    return load("words.txt")


@check
def whole_folder():
    walk = os.walk(HERE / "templates")
    return sorted(name for _, _, names in walk for name in names if name.endswith(".txt"))


@check
def included_files():
    # No reading of the source could find these paths.
    return [Path(globals()["HERE"], "lookup", name).read_text() for name in ("a.txt", "public.key")]


if __name__ == "__main__":
    # This never runs in a plugin, so the plugin has no need of the file.
    assert (HERE / "customers.csv").exists()
    print(json.dumps({name: function() for name, function in CHECKS.items()}))
