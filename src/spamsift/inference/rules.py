"""Allowlists and blocklists of senders, domains and patterns, which override the model."""

import json
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import regex

from spamsift.errors import SpamsiftError
from spamsift.inference.decision import Verdict
from spamsift.labels import Action, Label
from spamsift.text.deobfuscation import deobfuscate_text
from spamsift.text.domains import encode_host, find_possible_hosts

RULE_ACTIONS = (Action.ALLOW, Action.BLOCK)  # in order of precedence
RULE_KEYS = ("senders", "sender_patterns", "domains", "patterns")
MATCH_TIMEOUT_SECONDS = 0.05  # per pattern and message

_PHONE_NUMBER = regex.compile(r"(?=.*[0-9])[0-9+().-]++")
_DOMAIN = regex.compile(r"[\w-]+(\.[\w-]+)+")
_MAX_DOMAIN_LABELS = 127  # RFC 1035


class RuleMatch(NamedTuple):
    action: Action  # `review` if a block pattern timed out
    rule_name: str

    def override_verdict(self, verdict: Verdict) -> Verdict:
        labels = {Action.ALLOW: Label.HAM.value, Action.BLOCK: Label.SPAM.value}
        label = labels.get(self.action, verdict.label)
        return Verdict(label, verdict.spam_probability, None, self.action.value, self.rule_name)


class RuleTable(NamedTuple):
    """The [allow] or [block] table. Each dict maps a normalized value to the entry as written."""

    senders: dict[str, str]
    sender_patterns: list[regex.Pattern[str]]
    domains: dict[str, str]
    patterns: list[regex.Pattern[str]]


class Rules:
    """A parsed rules file. A pickle contains the rules, so it does not depend on the file."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            source = Path(path).expanduser().read_text(encoding="utf-8-sig")
            tables = tomllib.loads(source)
        except OSError as error:
            raise SpamsiftError(f"{path}: {error.strerror}; pass a TOML rules file") from error
        except ValueError as error:
            raise SpamsiftError(
                f"{path} is not valid UTF-8 TOML ({error}); put patterns in single quotes, in "
                "which a backslash is literal"
            ) from error
        _validate_tables(tables, path)
        self._tables = {
            action: _parse_table(tables.get(action, {}), path, source) for action in RULE_ACTIONS
        }

    @property
    def has_sender_rules(self) -> bool:
        return any(table.senders or table.sender_patterns for table in self._tables.values())

    def match(self, text: str, sender: str | None) -> RuleMatch | None:
        """Return the first rule that matches, else the first block pattern that timed out."""
        has_domain_rules = any(table.domains for table in self._tables.values())
        hosts = sorted(find_possible_hosts(text)) if has_domain_rules else []
        timeout_match = None
        for action in RULE_ACTIONS:
            for match in self._find_matches(action, text, sender, hosts):
                if match.action == action:
                    return match
                timeout_match = timeout_match or match
        return timeout_match

    def _find_matches(
        self, action: Action, text: str, sender: str | None, hosts: list[str]
    ) -> Iterator[RuleMatch]:
        table = self._tables[action]
        if sender:
            if entry := table.senders.get(_normalize_sender(sender)):
                yield RuleMatch(action, f"{action} sender {entry}")
            sender_variants = {sender}
            if (number := _normalize_sender(sender)).isdigit():
                sender_variants |= {number, f"+{number}"}
            yield from _search(table.sender_patterns, sender_variants, action, "sender pattern")
        if entry := _match_domains(table.domains, hosts, action, text):
            yield RuleMatch(action, f"{action} domain {entry}")
        text_variants = {text}
        # Obfuscated text must match a block pattern, but never an allow pattern.
        if table.patterns and action == Action.BLOCK:
            text_variants.add(deobfuscate_text(text))
        yield from _search(table.patterns, text_variants, action, "pattern")


def _search(
    patterns: list[regex.Pattern[str]], texts: set[str], action: Action, rule_type: str
) -> Iterator[RuleMatch]:
    """Yield a result for each pattern that matches, and for each block pattern that times out."""
    for pattern in patterns:
        for text in texts:
            try:
                if pattern.search(text, timeout=MATCH_TIMEOUT_SECONDS):
                    yield RuleMatch(action, f"{action} {rule_type} {pattern.pattern}")
            except TimeoutError:
                if action == Action.BLOCK:
                    rule_name = f"{action} {rule_type} {pattern.pattern} (timed out)"
                    yield RuleMatch(Action.REVIEW, rule_name)


def _match_domains(
    domains: dict[str, str], hosts: list[str], action: Action, text: str
) -> str | None:
    """Blocking requires one listed host. Allowing requires a link, and only listed hosts."""
    entries = [_find_parent_domain(domains, host) for host in hosts]
    if action == Action.ALLOW and (
        None in entries or all(f"@{host}" in text.lower() for host in hosts)
    ):
        return None
    return next(filter(None, entries), None)


def _find_parent_domain(domains: dict[str, str], host: str) -> str | None:
    labels = host.rsplit(".", _MAX_DOMAIN_LABELS)
    suffixes = (".".join(labels[start:]) for start in range(len(labels)))
    return next(filter(None, map(domains.get, suffixes)), None)


def _parse_table(
    table: dict[str, list[str]], path: str | os.PathLike[str], source: str
) -> RuleTable:
    for domain in table.get("domains", []):
        if not _DOMAIN.fullmatch(domain):
            raise SpamsiftError(
                f"{path}: invalid domain '{domain[:60]}'; write it without a scheme, path or "
                "wildcard, such as 'example.com', which includes its subdomains"
            )
    return RuleTable(
        {_normalize_sender(sender): sender for sender in table.get("senders", [])},
        [_compile_pattern(pattern, path, source) for pattern in table.get("sender_patterns", [])],
        {encode_host(domain): domain for domain in table.get("domains", [])},
        [_compile_pattern(pattern, path, source) for pattern in table.get("patterns", [])],
    )


def _validate_tables(tables: dict[str, Any], path: str | os.PathLike[str]) -> None:
    for action, table in tables.items():
        if action not in RULE_ACTIONS or not isinstance(table, dict):
            raise SpamsiftError(f"{path}: unknown table '{action}'; use [allow] and [block]")
        for key, entries in table.items():
            if key not in RULE_KEYS:
                raise SpamsiftError(f"{path}: unknown key '{key}'; use {', '.join(RULE_KEYS)}")
            if not isinstance(entries, list) or not all(map(_is_nonblank_string, entries)):
                raise SpamsiftError(
                    f"{path}: {key} in [{action}] must be a list of quoted, non-blank strings, "
                    "such as ['12345']"
                )


def _is_nonblank_string(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _normalize_sender(sender: str) -> str:
    """Remove whitespace and case, and from a phone number also its "+" and punctuation."""
    sender = "".join(sender.split()).casefold()
    return "".join(filter(str.isdigit, sender)) if _PHONE_NUMBER.fullmatch(sender) else sender


def _compile_pattern(pattern: str, path: str | os.PathLike[str], source: str) -> regex.Pattern[str]:
    try:
        return regex.compile(pattern)
    except (regex.error, RecursionError, ValueError) as error:
        line_number = _find_line_number(pattern, source)
        location = f"{path}, line {line_number}" if line_number else path
        raise SpamsiftError(
            f"{location}: invalid regular expression '{pattern[:60]}' ({error}); escape a literal "
            "( [ + * or ? with a backslash"
        ) from error


def _find_line_number(pattern: str, source: str) -> int | None:
    """Search `source` for `pattern` in each TOML string syntax: tomllib records no positions."""
    literals = f"'{pattern}'", json.dumps(pattern, ensure_ascii=False), json.dumps(pattern)
    for line_number, line in enumerate(source.split("\n"), 1):
        if not line.lstrip().startswith("#") and any(literal in line for literal in literals):
            return line_number
    return None
