-- The tables of ../sqlite/1_initial.sql, which says what they hold, and the leader's lease.

CREATE TABLE store (
    id TEXT NOT NULL,
    marked BIGINT NOT NULL,
    epoch BIGINT NOT NULL,
    next_job BIGINT NOT NULL,
    policy BYTEA
);
INSERT INTO store (id, marked, epoch, next_job) VALUES ('', 0, 0, 1);

CREATE TABLE jobs (
    id BIGINT PRIMARY KEY,
    user_name TEXT NOT NULL,
    queue TEXT NOT NULL,
    state TEXT NOT NULL,
    finished_us BIGINT,
    record BYTEA NOT NULL,
    remaining BYTEA
);
CREATE INDEX jobs_by_state ON jobs (state, id);
CREATE INDEX jobs_by_user ON jobs (user_name, id);
CREATE INDEX jobs_by_finish ON jobs (finished_us) WHERE finished_us IS NOT NULL;

CREATE TABLE submissions (
    job BIGINT PRIMARY KEY,
    key_hash BYTEA,
    fingerprint BYTEA,
    body BYTEA NOT NULL
);
CREATE UNIQUE INDEX submissions_by_key ON submissions (key_hash) WHERE key_hash IS NOT NULL;

CREATE TABLE batches (
    job BIGINT NOT NULL,
    first_task BIGINT NOT NULL,
    generation BIGINT NOT NULL,
    last_task BIGINT NOT NULL,
    states BIGINT NOT NULL,
    tasks BYTEA NOT NULL,
    record BYTEA NOT NULL,
    payload BYTEA,
    PRIMARY KEY (job, first_task, generation)
);

CREATE TABLE deleted_jobs (id BIGINT PRIMARY KEY);

CREATE TABLE blobs (
    digest BYTEA PRIMARY KEY,
    bytes BIGINT NOT NULL,
    wanted_us BIGINT NOT NULL,
    damaged BIGINT NOT NULL
);

CREATE TABLE user_blobs (
    digest BYTEA NOT NULL REFERENCES blobs ON DELETE CASCADE,
    user_name TEXT NOT NULL,
    PRIMARY KEY (digest, user_name)
);

CREATE TABLE job_blobs (
    job BIGINT NOT NULL,
    digest BYTEA NOT NULL REFERENCES blobs,
    PRIMARY KEY (job, digest)
);
CREATE INDEX job_blobs_by_digest ON job_blobs (digest);

CREATE TABLE tokens (
    id BIGINT PRIMARY KEY,
    secret_hash BYTEA,
    record BYTEA NOT NULL
);

CREATE TABLE nodes (name TEXT PRIMARY KEY, record BYTEA NOT NULL);

CREATE TABLE learned (name TEXT PRIMARY KEY, saved_us BIGINT NOT NULL, record BYTEA NOT NULL);

CREATE TABLE admin_log (
    id BIGINT PRIMARY KEY,
    at_us BIGINT NOT NULL,
    user_name TEXT NOT NULL,
    action TEXT NOT NULL
);

-- Outputs are mostly floats, which cost time to compress and don't shrink.
ALTER TABLE batches ALTER COLUMN payload SET STORAGE EXTERNAL;

ALTER TABLE store
    ADD COLUMN lease_until TIMESTAMPTZ NOT NULL DEFAULT '-infinity',
    -- The number of the epoch's last commit.
    ADD COLUMN last_commit BIGINT NOT NULL DEFAULT 0;

-- Ends every transaction. It locks the row that a new leader has to change, so a commit is either
-- complete before that leader reads anything, or refused.
CREATE FUNCTION fence(own_epoch BIGINT, number BIGINT) RETURNS VOID LANGUAGE plpgsql AS $$
BEGIN
    UPDATE store SET last_commit = number WHERE epoch = own_epoch AND last_commit < number;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'another scheduler leads' USING ERRCODE = 'KQ001';
    END IF;
END
$$;
