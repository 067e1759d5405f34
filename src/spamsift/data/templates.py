"""Fill the slots of a built-in template with random values. `corpus/README.md` lists the slots.

Stored fingerprints depend on the sequence of random draws, so do not add, remove or reorder any.
"""

import re
import string
import tomllib
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from random import Random
from uuid import UUID

_SLOT = re.compile(r"\{(\w+)(?::([^}]*))?\}")
_WORD_LISTS_PATH = Path(__file__).parent / "corpus/words.toml"
WORD_LISTS = {
    name: re.split(r",\s+", words)
    for name, words in tomllib.loads(_WORD_LISTS_PATH.read_text(encoding="utf-8")).items()
}
BRAND_SLOTS = ("bank", "wallet", "shop", "app", "courier", "carrier", "airline")

_DATE_FORMATS = "%d-%m-%y|%d/%m/%Y|%m/%d/%y|%m/%d|%Y-%m-%d|%d-%b-%y|%d%b%y|%d %b %Y|%b %d|%d.%m.%Y"
_TIME_FORMATS = "%H:%M|%H:%M:%S|%I:%M %p|%I:%M%p"
_AMOUNT_FORMATS = "{:,.2f}|{:.2f}|{:,.0f}.00|{:.0f}"
_WILDCARD_ALPHABETS = {
    "#": string.digits,
    "?": string.ascii_letters + string.digits,
    "^": string.ascii_uppercase,
    "~": string.ascii_lowercase,
    "%": "aeiou",
}
_CODE_PATTERNS = "####|#####|######|######"
_SLOT_PATTERNS = {
    "ref": "^^######|^^^#^##^^#|############|^#########|^#^^#^",
    "phone": "07#########|01#########|03## ### ####|0800 ### ####|+44##########|+1##########|"
    "(###) ###-####|###-###-####|1-8##-###-####|1800#######|1800 ### ####|9#########|"
    "+91##########|081#########",
    "premium": "090########|090########|087########|0871 ### ####",
    "shortcode": "8####|6####|#####|######",
    "password": "????????|??????????|^~~~####!|~~#??@?#?",
}


def fill_template(template: str, rng: Random) -> str:
    generator = _SlotGenerator(rng)
    return _SLOT.sub(lambda match: generator.generate_value(match[1], match[2] or ""), template)


class _SlotGenerator:
    """Generates the slot values of one message."""

    def __init__(self, rng: Random) -> None:
        self.rng = rng
        self.cached_values: dict[str, str] = {}  # a brand or a code is constant within a message

    def generate_value(self, slot: str, argument: str) -> str:
        if slot in BRAND_SLOTS:
            return self.cached_values.setdefault(slot, self.sample_word(slot))
        if slot == "code":
            return self.cached_values.setdefault(slot, self.expand_pattern(_CODE_PATTERNS))
        if slot in _SLOT_PATTERNS:
            return self.expand_pattern(_SLOT_PATTERNS[slot])
        rng = self.rng
        generators: dict[str, Callable[[], str]] = {
            "digits": lambda: self.expand_pattern("#" * int(argument)),
            "chars": lambda: self.expand_pattern("?" * int(argument)),
            "amount": lambda: self.sample_option(_AMOUNT_FORMATS).format(self.sample_amount()),
            "small": lambda: f"{rng.randint(0, 9)}.{self.expand_pattern('99|50|95|##')}",
            "big": self.generate_large_amount,
            "n": lambda: str(rng.randint(2, 60)),
            "date": lambda: self.generate_timestamp(_DATE_FORMATS),
            "time": lambda: self.generate_timestamp(_TIME_FORMATS),
            "email": self.generate_email_address,
            "street": self.generate_street_address,
            "uuid": lambda: str(UUID(int=rng.getrandbits(128), version=4)),
            "ip": self.generate_ip_address,
            "merchant": self.generate_merchant,
            "link": lambda: self.generate_brand_link(argument),
            "shortlink": self.generate_short_link,
            "oddlink": lambda: self.generate_scam_link(argument),
        }
        return generators[slot]() if slot in generators else self.sample_word(slot)

    def sample_word(self, list_name: str) -> str:
        return self.rng.choice(WORD_LISTS[list_name])

    def sample_option(self, options: str) -> str:
        """Return one of the "|"-separated `options`."""
        return self.rng.choice(options.split("|"))

    def expand_pattern(self, patterns: str) -> str:
        """Sample one of `patterns`, and replace each wildcard with a random character."""
        return "".join(
            self.rng.choice(_WILDCARD_ALPHABETS.get(symbol, symbol))
            for symbol in self.sample_option(patterns)
        )

    def sample_amount(self) -> float:
        return 10 ** self.rng.uniform(0.5, 4.7)

    def generate_large_amount(self) -> str:
        number_format = self.sample_option("{:,}|{}")
        return number_format.format(int(float(f"{self.sample_amount():.1g}")) * 50)

    def generate_timestamp(self, formats: str) -> str:
        timestamp = datetime(2019, 1, 1) + timedelta(days=self.rng.uniform(0, 3650))
        return timestamp.strftime(self.sample_option(formats))

    def generate_merchant(self) -> str:
        local_business = f"{self.sample_word('surname')} {self.sample_word('trade')}"
        brands = [self.sample_word(list_name) for list_name in ("merchant", "shop", "app")]
        name = self.rng.choice([*brands, local_business])
        suffixes = ["", "", "", " " + self.sample_word("city"), self.expand_pattern(" ####")]
        name += self.rng.choice(suffixes)
        return name.upper() if self.rng.random() < 0.6 else name

    def generate_email_address(self) -> str:
        name = self.sample_word("name").lower()
        return name + self.expand_pattern("~##@") + self.sample_word("mail")

    def generate_street_address(self) -> str:
        house_number = self.rng.randint(1, 999)
        return f"{house_number} {self.sample_word('surname')} {self.sample_word('road')}"

    def generate_ip_address(self) -> str:
        return ".".join(str(self.rng.randrange(256)) for _ in range(4))

    def prepend_scheme(self, address: str) -> str:
        return self.sample_option("||https://|https://|http://") + address

    def generate_short_link(self) -> str:
        return self.prepend_scheme(self.sample_word("shortener") + self.expand_pattern("/???????"))

    def generate_brand_link(self, host: str) -> str:
        """Return a link to `host`, or to the domain of the message's brand if `host` is empty."""
        if not host:
            brands = [
                self.cached_values[slot] for slot in BRAND_SLOTS if slot in self.cached_values
            ]
            brand = brands[0] if brands else self.sample_word(self.rng.choice(BRAND_SLOTS))
            host = self.sample_option("||www.|m.") + re.sub(r"\W", "", brand.lower()) + ".com"
        path = "/" + self.sample_word("page")
        paths = ["", path, path, path + self.expand_pattern("/??????")]
        return self.prepend_scheme(host + self.rng.choice(paths))

    def generate_scam_link(self, brand: str) -> str:
        """Return a link that may spoof `brand`. Varied forms prevent memorizing the word lists."""
        rng = self.rng
        name_generators = [
            self.generate_random_name,
            self.generate_random_name,
            lambda: self.sample_word("filler") + self.sample_word("filler"),
            self.generate_keyword_name,
        ]
        if brand and rng.random() < 0.7:
            name = self.generate_spoofed_name(brand)
        else:
            name = rng.choice(name_generators)()
        name += self.expand_pattern("|||||#|##|-##")
        page = rng.choice(
            [
                self.sample_word("bait"),
                self.sample_word("page"),
                brand or self.sample_word("filler"),
            ]
        )
        path = self.expand_pattern("/?????|/??????|/???????|/??????????|/~~~|/~/????|/####/###")
        path = rng.choice(["", "", "/", path, path, path, f"/{page}", f"/{page}.php", f"/?{page}"])
        random_value = rng.random()
        if random_value < 0.1:
            host = self.sample_word("shortener")
            path = rng.choice([self.expand_pattern("/???????")] * 3 + [f"/{name}"])
        elif random_value < 0.17:
            host = f"{name}.{self.sample_word('free_host')}"
        elif random_value < 0.2:
            host = self.generate_ip_address()
        elif random_value < 0.23 and brand.isascii() and "a" in brand:
            host = brand.replace("a", "\u0430", 1) + ".com"  # a Cyrillic homoglyph
        else:
            host = f"{self.sample_option('||||||www.')}{name}.{self.sample_word('throwaway')}"
        return self.prepend_scheme(rng.choice([host] * 7 + [host.title()]) + path)

    def generate_spoofed_name(self, brand: str) -> str:
        rng, keyword, separator = self.rng, self.sample_word("bait"), self.sample_option("||-")
        index = rng.randrange(len(brand))
        misspelling = brand[:index] + self.expand_pattern("~|~~|#") + brand[index + 1 :]
        stem = rng.choice([brand, brand, brand, misspelling, brand[:4]])
        suffixes = [
            separator + keyword,
            separator + keyword,
            separator + self.generate_keyword_name(),
            separator + self.expand_pattern("~~|~~~"),
            f".{self.generate_random_name()}",
            f".{self.generate_keyword_name()}",
            f".com-{keyword}",
        ]
        names = [stem + suffix for suffix in suffixes]
        return rng.choice([*names, keyword + separator + stem, misspelling + keyword[:2]])

    def generate_keyword_name(self) -> str:
        suffix = self.rng.choice(
            [self.sample_word("bait"), self.sample_word("filler"), self.expand_pattern("~~~|##")]
        )
        return self.sample_word("bait") + self.sample_option("||-") + suffix

    def generate_random_name(self) -> str:
        return self.expand_pattern(
            "~~~~~|~~~~~~|~~~~~~~|~~#~~|~#~|~~~~#|~#~#~~|?????|~%~%~|~%~~%~|%~~%~%~"
        )
