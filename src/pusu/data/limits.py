"""The largest inputs that pusu accepts. Each limit is far above typical use, and exceeding it is an error."""

MAX_ROW_BYTES = 64 * 2**20
"""One row of a text file, and therefore one cell; or one document in a directory."""

MAX_COLUMNS = 20_000

MAX_CLASSES = 100_000

MAX_VECTOR_WIDTH = 4_096
"""A model stores a matrix of this many rows and columns."""

MAX_JSON_DEPTH = 32

MAX_WORKBOOK_BYTES = 2**30
"""The decompressed size. A sheet is loaded into memory, whereas every other format is streamed."""

MAX_SHEET_CELLS = 25_000_000
"""The rectangle from a sheet's first cell to its last, empty cells included."""

MAX_WEIGHT = 1e18
"""The weight of one row. The limit keeps weighted sums of squares finite."""

MAX_SPARSE_COLUMNS = 100_000_000
"""The largest index in an svmlight file."""

MAX_ARCHIVE_MEMBERS = 1_000_000

MAX_EXPANSION_RATIO = 200
MAX_UNCHECKED_ARCHIVE_BYTES = 2**30
"""An archive that unpacks to more than this is refused if it exceeds MAX_EXPANSION_RATIO."""

MAX_BUFFERED_DATABASE_BYTES = 2**30
"""A SQLite file that is compressed or remote, and therefore loaded into memory."""

MAX_HTML_DEPTH = 1000

MAX_MAIL_PARTS = 500
