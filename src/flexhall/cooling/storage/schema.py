"""The cooling database's SQL schema. docs/reference/stored-formats.md describes each table."""

from dataclasses import replace

from flexhall.cooling.storage.rows import compute_checksum, compute_reading_checksum
from flexhall.utils.sqlite import SqliteSchema

_MIGRATIONS = [
    [
        "CREATE TABLE points (key TEXT PRIMARY KEY, name TEXT NOT NULL, last_ms INTEGER)",
        """CREATE TABLE readings (
            key TEXT NOT NULL REFERENCES points, week INTEGER NOT NULL,
            count INTEGER NOT NULL, packed BLOB NOT NULL, PRIMARY KEY (key, week))""",
        """CREATE TABLE advice (
            id INTEGER PRIMARY KEY, time_ms INTEGER NOT NULL,
            basis TEXT NOT NULL, advice TEXT NOT NULL)""",
        """CREATE TABLE trials (
            time_ms INTEGER PRIMARY KEY, advice_id INTEGER REFERENCES advice,
            readings TEXT NOT NULL)""",
        "CREATE TABLE revisions (log INTEGER NOT NULL, trials INTEGER NOT NULL)",
        "INSERT INTO revisions VALUES (0, 0)",
        "CREATE TABLE cache (key TEXT PRIMARY KEY, data BLOB NOT NULL)",
    ],
    [
        """CREATE TABLE inbox (
            key TEXT NOT NULL REFERENCES points, time_ms INTEGER NOT NULL, value REAL NOT NULL,
            PRIMARY KEY (key, time_ms)) WITHOUT ROWID""",
        "ALTER TABLE points ADD COLUMN unpacked INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE points ADD COLUMN is_live INTEGER NOT NULL DEFAULT 0",
    ],
    [
        "ALTER TABLE points ADD COLUMN checksum INTEGER",
        "UPDATE points SET checksum = compute_checksum(key, name, last_ms, unpacked, is_live)",
        "ALTER TABLE readings ADD COLUMN checksum INTEGER",
        "UPDATE readings SET checksum = compute_checksum(key, week, count, CAST(packed AS BLOB))",
        "ALTER TABLE inbox ADD COLUMN checksum INTEGER",
        # A row whose types are already damaged gets no checksum, so that `repair` discards it.
        """UPDATE inbox SET checksum = compute_reading_checksum(key, time_ms, value)
            WHERE (typeof(key), typeof(time_ms), typeof(value)) = ('text', 'integer', 'real')""",
        "ALTER TABLE trials ADD COLUMN checksum INTEGER",
        "UPDATE trials SET checksum = compute_checksum(time_ms, advice_id, CAST(readings AS BLOB))",
        "ALTER TABLE advice ADD COLUMN checksum INTEGER",
        "UPDATE advice SET checksum = compute_checksum(id, time_ms, basis, CAST(advice AS BLOB))",
        "DELETE FROM cache",
        "ALTER TABLE cache ADD COLUMN checksum INTEGER",
        """CREATE TABLE live_readings (
            key TEXT NOT NULL REFERENCES points, week INTEGER NOT NULL, count INTEGER NOT NULL,
            packed BLOB NOT NULL, checksum INTEGER, PRIMARY KEY (key, week))""",
        # A live point's blocks may hold readings of both origins, so all of them count as live.
        """INSERT INTO live_readings SELECT * FROM readings
            WHERE key IN (SELECT key FROM points WHERE is_live)""",
        "DELETE FROM readings WHERE key IN (SELECT key FROM points WHERE is_live)",
    ],
]

COOLING_SCHEMA = SqliteSchema(
    name="database",
    application_id=int.from_bytes(b"flxh"),
    migrations=_MIGRATIONS,
    functions=[compute_checksum, compute_reading_checksum],
    damage_remedy="run `flexhall cooling repair` to discard only the damaged part, and ingest or "
    "record that part again",
)
SCHEMA_WITHOUT_CHECKSUMS = replace(COOLING_SCHEMA, migrations=_MIGRATIONS[:2])
