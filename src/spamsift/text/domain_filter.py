"""A Bloom filter of established domains, which needs no network access and no parsing at load."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Self

# The registrable domains of the Chrome UX Report's top million. scripts/build_domain_filter.py
# writes it, and training copies it into each checkpoint.
DEFAULT_FILTER_PATH = Path(__file__).parent / "domains.bin"

BITS_PER_DOMAIN, HASH_COUNT = 12, 8  # a false positive rate of 0.3%


@dataclass(frozen=True)
class DomainFilter:
    bits: bytes

    @classmethod
    def from_domains(cls, domains: Collection[str], excluded_domains: Iterable[str]) -> Self:
        """Build a filter that never matches `excluded_domains`, at a few false negatives each."""
        bits = bytearray(len(domains) * BITS_PER_DOMAIN // 8)
        for domain in domains:
            for byte_index, bit_index in _hash_domain(domain, len(bits)):
                bits[byte_index] |= 1 << bit_index
        for domain in filter(cls(bytes(bits)).__contains__, excluded_domains):
            byte_index, bit_index = next(_hash_domain(domain, len(bits)))
            bits[byte_index] &= ~(1 << bit_index)
        return cls(bytes(bits))

    def __contains__(self, domain: object) -> bool:
        positions = _hash_domain(str(domain), len(self.bits))
        return all(self.bits[byte_index] >> bit_index & 1 for byte_index, bit_index in positions)


def _hash_domain(domain: str, byte_count: int) -> Iterator[tuple[int, int]]:
    """Yield `HASH_COUNT` (byte index, bit index) pairs, by double hashing."""
    digest = blake2b(domain.encode(), digest_size=16).digest()
    start, step = int.from_bytes(digest[:8]), int.from_bytes(digest[8:])
    return (divmod((start + index * step) % (8 * byte_count), 8) for index in range(HASH_COUNT))
