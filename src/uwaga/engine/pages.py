"""Who holds which page of keys and values (Kwon et al. 2023). A full page that nobody holds waits to be found again.

Slots of recurrent state are held in the same way.
"""

from collections import OrderedDict
from collections.abc import Iterable, Sequence


class PagePool:
    def __init__(self, size: int, keep: int) -> None:
        """Memory is taken when a page is first used. Past `keep` idle prefix pages, the oldest is reused instead."""
        self.size, self._keep = size, keep
        self._holders: dict[int, int] = {}
        self._free: list[int] = []
        self._touched = 0
        self._idle: OrderedDict[int, None] = OrderedDict()  # oldest first
        self._by_key: dict[bytes, int] = {}
        self._keys: dict[int, bytes] = {}

    @property
    def in_use(self) -> int:
        return len(self._holders)

    @property
    def available(self) -> int:
        return len(self._free) + len(self._idle) + self.size - self._touched

    def holders(self, page: int) -> int:
        return self._holders.get(page, 0)

    def private(self, page: int) -> bool:
        """Whether its one holder may write over it."""
        return self.holders(page) == 1 and page not in self._keys

    def take(self) -> int:
        """A page of one's own. One must be available."""
        if self._free:
            page = self._free.pop()
        elif self._touched < self.size and len(self._idle) <= self._keep:
            page, self._touched = self._touched, self._touched + 1
        else:
            page, _ = self._idle.popitem(last=False)
            del self._by_key[self._keys.pop(page)]
        self._holders[page] = 1
        return page

    def share(self, pages: Sequence[int]) -> list[int]:
        for page in pages:
            self._idle.pop(page, None)
            self._holders[page] = self.holders(page) + 1
        return list(pages)

    def release(self, pages: Sequence[int]) -> None:
        for page in reversed(pages):  # so that a prefix is worn away from its end, and the rest stays useful
            self._holders[page] -= 1
            if not self._holders[page]:
                del self._holders[page]
                if page in self._keys:
                    self._idle[page] = None
                else:
                    self._free.append(page)

    def publish(self, page: int, key: bytes) -> None:
        """Makes a full page findable by a key that stands for its tokens and all before them."""
        if key not in self._by_key:
            self._by_key[key], self._keys[page] = page, key

    def retract(self, key: bytes) -> None:
        if (page := self._by_key.pop(key, None)) is not None:
            del self._keys[page]
            if page in self._idle:
                del self._idle[page]
                self._free.append(page)

    def find(self, keys: Iterable[bytes]) -> list[int]:
        """The pages of the longest known prefix."""
        pages = []
        for key in keys:
            if key not in self._by_key:
                break
            pages.append(self._by_key[key])
        return pages

    def forget_prefixes(self) -> None:
        self._free += self._idle
        self._idle.clear()
        self._by_key.clear()
        self._keys.clear()
