"""Rebuild the filter of established domains from a ranking of hosts.

The packaged filter is built from the Chrome UX Report's top million, as distributed in
`google-chrome-crux-1million/list.json` of pymispwarninglists 1.7.0.
"""

import argparse
import json
from pathlib import Path

from publicsuffixlist import PSLFILE, PublicSuffixList

from spamsift.text.domain_filter import DEFAULT_FILTER_PATH, DomainFilter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranking", type=Path, help="a JSON object with the hosts under `list`")
    hosts = json.loads(parser.parse_args().ranking.read_bytes())["list"]
    # With private suffixes, one popular site on web.app does not establish all of web.app.
    domains = set(filter(None, map(PublicSuffixList().privatesuffix, hosts)))
    # A false positive on a public suffix would establish every domain under it.
    rules = Path(PSLFILE).read_text(encoding="utf-8").splitlines()
    suffixes = [rule.removeprefix("*.") for rule in rules if "." in rule and "/" not in rule]
    DEFAULT_FILTER_PATH.write_bytes(DomainFilter.from_domains(domains, suffixes).bits)
    print(f"Wrote {len(domains):,} domains to {DEFAULT_FILTER_PATH}")


if __name__ == "__main__":
    main()
