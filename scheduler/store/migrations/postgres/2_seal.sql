-- From here on, values are sealed in version 2 (see store/seal.rs). No table changes: this is
-- recorded so that a release that can't read them refuses the whole database.
SELECT 1;
