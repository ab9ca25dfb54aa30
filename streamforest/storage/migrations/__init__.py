"""The only code that knows earlier stored formats.

A format change adds a package and one item to each list: item i converts format i + 1 to i + 2.
A migration imports nothing from the rest of the package, whose names and defaults may change.
"""

from streamforest.storage.migrations import format_2

STATE_MIGRATIONS = [format_2.migrate_state]
SCHEMA_MIGRATIONS = [format_2.SCHEMA_STATEMENTS]
FORMAT_VERSION = len(STATE_MIGRATIONS) + 1
