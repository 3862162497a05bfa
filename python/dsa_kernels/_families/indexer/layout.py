"""The sizes of a page of the indexer's cache, whose layout is csrc/cache/indexer_page.h."""

PAGE_KEYS = 64
HEAD_SIZE = 128
