-- The same tables as on PostgreSQL. Times are microseconds since the Unix epoch, and each
-- `record`, `body`, `tasks` and `remaining` is a sealed value (see store/seal.rs).

-- One row.
CREATE TABLE store (
    id TEXT NOT NULL,
    -- Whether the blob location carries this id.
    marked BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    -- No job has this id or a higher one.
    next_job BIGINT NOT NULL,
    policy BLOB
);
INSERT INTO store (id, marked, epoch, next_job) VALUES ('', 0, 0, 1);

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    user_name TEXT NOT NULL,
    queue TEXT NOT NULL,
    state TEXT NOT NULL,
    finished_us BIGINT,
    record BLOB NOT NULL,
    -- The tasks that had no result when the job ended, if there were any.
    remaining BLOB
);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE INDEX jobs_by_user ON jobs (user_name);
CREATE INDEX jobs_by_finish ON jobs (finished_us) WHERE finished_us IS NOT NULL;

-- Apart from `jobs`, whose rows are rewritten with every batch.
CREATE TABLE submissions (
    job INTEGER PRIMARY KEY,
    -- A hash of the user and the idempotency key.
    key_hash BLOB,
    fingerprint BLOB,
    body BLOB NOT NULL
);
CREATE UNIQUE INDEX submissions_by_key ON submissions (key_hash) WHERE key_hash IS NOT NULL;

CREATE TABLE batches (
    job BIGINT NOT NULL,
    first_task BIGINT NOT NULL,
    generation BIGINT NOT NULL,
    last_task BIGINT NOT NULL,
    -- One bit for each state that some task here has.
    states BIGINT NOT NULL,
    tasks BLOB NOT NULL,
    record BLOB NOT NULL,
    -- Null where it lies in a segment.
    payload BLOB,
    PRIMARY KEY (job, first_task, generation)
);

-- Jobs that are gone, but whose results may still take up room.
CREATE TABLE deleted_jobs (id INTEGER PRIMARY KEY);

CREATE TABLE blobs (
    digest BLOB PRIMARY KEY,
    bytes BIGINT NOT NULL,
    -- When its grace period began.
    wanted_us BIGINT NOT NULL,
    damaged BIGINT NOT NULL
) WITHOUT ROWID;

CREATE TABLE user_blobs (
    digest BLOB NOT NULL REFERENCES blobs ON DELETE CASCADE,
    user_name TEXT NOT NULL,
    PRIMARY KEY (digest, user_name)
) WITHOUT ROWID;

CREATE TABLE job_blobs (
    job BIGINT NOT NULL,
    digest BLOB NOT NULL REFERENCES blobs,
    PRIMARY KEY (job, digest)
) WITHOUT ROWID;
CREATE INDEX job_blobs_by_digest ON job_blobs (digest);

CREATE TABLE tokens (
    id INTEGER PRIMARY KEY,
    -- Null once it is revoked. The row stays, so that its id is not used again.
    secret_hash BLOB,
    record BLOB NOT NULL
);

CREATE TABLE nodes (name TEXT PRIMARY KEY, record BLOB NOT NULL);

CREATE TABLE learned (name TEXT PRIMARY KEY, saved_us BIGINT NOT NULL, record BLOB NOT NULL);

CREATE TABLE admin_log (
    id INTEGER PRIMARY KEY,
    at_us BIGINT NOT NULL,
    user_name TEXT NOT NULL,
    action TEXT NOT NULL
);
